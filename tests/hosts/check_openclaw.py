"""OpenClaw's gateway, on the simulated kernel. It is slow to start, so its tests are long."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import httpx
import pytest

from tests.hosts import installs
from tests.hosts.rig import MODEL, script

pytestmark = [pytest.mark.parametrize("host", ["openclaw"]), pytest.mark.timeout(900)]

#: One run of the installed plugin without OpenClaw, which prints the records that it would get.
ONE_RUN = """
const [file, prompt, cap] = process.argv.slice(1);
const toolAvailability = JSON.parse(cap) ?? undefined;
const run = {
  cwd: process.cwd(), env: process.env, modelId: "default", prompt, toolAvailability,
  requestToolPermission: async ({ toolInput }) => ({ behavior: "allow", updatedInput: toolInput }),
};
let backend;
(await import(file)).default.register({ registerCliBackend: (each) => (backend = each) });
for await (const record of backend.prepareExecution(run).execute(run))
  console.log(JSON.stringify(record));
"""
TOKEN = "only-for-this-test"


def wait_for(condition):
    while not (found := condition()):
        time.sleep(0.2)
    return found


class Gateway:
    def __init__(self, machine):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.machine = machine
        self.config = machine.home / ".openclaw/openclaw.json"
        self.config.parent.mkdir()
        http = {"endpoints": {"chatCompletions": {"enabled": True}}}
        auth = {"mode": "token", "token": TOKEN}
        agent = {"model": MODEL, "workspace": str(machine.workspace), "heartbeat": {"every": "0m"}}
        settings = {
            "gateway": {"mode": "local", "port": port, "auth": auth, "http": http},
            "agents": {"defaults": agent},
            "logging": {"file": str(machine.home / "openclaw.log")},
            "plugins": {"allow": ["memory-core"]},
        }
        self.config.write_text(json.dumps(settings))
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=None,
            trust_env=False,
        )

    @contextlib.contextmanager
    def running(self):
        argv = [*installs.command("openclaw"), "gateway", "run"]
        # On a busy machine, OpenClaw's first start can miss a time limit of its own.
        for _ in range(3):
            with subprocess.Popen(argv, env=self.machine.env, stdin=subprocess.DEVNULL) as process:
                try:
                    wait_for(lambda: process.poll() is not None or self._is_ready())
                    if process.poll() is None:
                        yield
                        return
                finally:
                    process.terminate()
        raise AssertionError("The gateway did not start.")

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def cli(self, *arguments):
        return self.machine.run(*installs.command("openclaw"), *arguments)

    def _request(self, text, **more):
        messages = [{"role": "user", "content": text}]
        return {"model": "openclaw", "user": "tester", "messages": messages, **more}

    def send(self, text):
        return self.http.post("/v1/chat/completions", json=self._request(text))

    def say(self, *directives):
        response = self.send(script(*directives))
        assert response.is_success, response.text
        return response.json()["choices"][0]["message"]["content"]

    @contextlib.contextmanager
    def working(self):
        """A turn that has streamed its first words. Leaving the block hangs up on it."""
        request = self._request(script("say Working. ", "sleep"), stream=True)
        with self.http.stream("POST", "/v1/chat/completions", json=request) as response:
            lines = response.iter_lines()
            assert any("Working." in line for line in lines)
            yield lines


def test_a_conversation_with_tools_failures_a_cap_and_a_restart(machine):
    gateway = Gateway(machine)
    assert "Google's terms" in machine.set_up()
    with gateway.running():
        assert machine.proxies() == []
        assert "gemini-3.8-flash" in gateway.say("mcp openclaw session_status")
        assert gateway.say("run echo hi") == "Done."
        with gateway.working():
            pass
        response = gateway.send(script("say Awake."))
        assert "Awake." in response.text
        assert response.json()["usage"]["completion_tokens"] > 0
        first = machine.prompts[0]
        assert first["system"]
        assert {each["pid"] for each in machine.prompts} == {first["pid"]}

        assert gateway.send(script("fail credits")).is_error
        with gateway.working() as rest:
            os.kill(machine.prompts[-1]["pid"], signal.SIGKILL)
            assert any("error" in line.lower() for line in rest)
        assert gateway.say("say Back.") == "Back."

        capped = "capped " + script("run echo hi")
        job = ["--name", "job", "--every", "1d", "--session", "isolated", "--no-deliver", "--json"]
        added = gateway.cli("cron", "add", *job, "--tools", "session_status", "--message", capped)
        gateway.cli("cron", "run", json.loads(added)["id"])
        (run,) = wait_for(lambda: [each for each in machine.prompts if capped in each["text"]])
        offered = {tool["name"] for tool in run["tools"]["openclaw"]}
        assert offered == {"session_status", "agyproxy_wait"}
        assert not run["run_command"]
        assert gateway.say("run echo hi") == "Done."

    settings = json.loads(gateway.config.read_text())
    gateway.config.write_text(json.dumps(settings | {"tools": {"exec": {"security": "deny"}}}))
    with gateway.running():
        assert gateway.say("run echo hi") == "Refused."
        assert {each["session"] for each in machine.prompts if each != run} == {first["session"]}


def test_a_deleted_session_is_reported_once_and_the_models_are_listed(machine):
    gateway = Gateway(machine)
    machine.set_up()
    with gateway.running():
        assert gateway.say("say Hello.") == "Hello."
        (proxy,) = machine.proxies()
        proxy.kill()
        machine.delete_sessions()
        assert gateway.say("say Again.").endswith("without the history.)\n\nAgain.")
        assert gateway.say("say Anew.") == "Anew."
    assert MODEL in gateway.cli("models", "list", "--all", "--provider", "agyproxy")


def test_tool_events_and_a_cap_that_cant_be_kept(machine):
    machine.set_up()

    def records(cap):
        plugin = machine.home / ".openclaw/extensions/agyproxy/index.mjs"
        node = [installs.NODE / "node", "--input-type=module", "-e", ONE_RUN, plugin]
        output = machine.run(*node, script("run echo hi"), json.dumps(cap))
        return {record["kind"]: record for record in map(json.loads, output.splitlines())}

    seen = records(None)
    assert (seen["toolStart"]["name"], seen["toolStart"]["args"]) == (
        "exec",
        {"command": "echo hi"},
    )
    assert not seen["toolResult"]["isError"]
    assert seen["result"]["usage"]["total"] > 0

    assert "own tools only" in records({"native": ["exec"], "openClaw": []})["result"]["errorText"]
    machine.configure(env={"AGYPROXY_WITHOUT": "tool-policy"})
    assert "can't be enforced" in records({"native": [], "openClaw": []})["result"]["errorText"]
    assert len(machine.prompts) == 1
