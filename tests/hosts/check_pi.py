"""pi and Oh My Pi, on the simulated kernel. Starting a host is slow, so a test has many steps."""

import json
import os
import signal

import httpx
import psutil
import pytest

from tests.hosts import installs
from tests.hosts.rig import KERNEL, MODEL, script, text_of

pytestmark = pytest.mark.parametrize("host", ["pi", "omp"])

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
#: The host's own approval, which refuses one command. Another command turns tools off, and a
#: third is not over until the test has written to a pipe.
GATE = """import { readFile } from "node:fs/promises";
export default (pi) => {
  pi.on("tool_call", ({ input }) =>
    input.command === "touch forbidden" ? { block: true, reason: "Not here." } : undefined);
  pi.on("tool_result", async ({ input }) => {
    if (input.command === "echo narrow") await pi.setActiveTools(["bash"]);
    if (input.command === "echo slow$((6 * 7))") await readFile("pipe");
  });
};"""


def bash(command):
    return f"mcp host bash {json.dumps({'command': command})}"


def test_a_conversation_with_tools_failures_and_a_new_process(machine):
    assert MODEL in machine.set_up()
    machine.extension(GATE)
    with machine.started("--thinking", "low") as host:
        assert machine.proxies() == []
        image = {"type": "image", "data": PNG, "mimeType": "image/png"}
        reply = host.prompt(script("think Hmm.", "say Grüße\u2028你好"), images=[image])
        assert (text_of(reply, "thinking"), text_of(reply)) == ("Hmm.", "Grüße\u2028你好")
        assert reply["usage"]["output"] > 0
        assert reply["usage"]["totalTokens"] > 0
        (first,) = machine.prompts
        assert first["model"] == "gemini-3.8-flash-low"
        assert "image" in first["types"]
        assert first["system"]
        assert not first["run_command"]
        schemas = {tool["name"]: tool["inputSchema"] for tool in first["tools"]["host"]}
        assert "command" in schemas["bash"]["properties"]

        assert "42" in text_of(host.prompt(script(bash("echo $((6 * 7))"))))
        assert "Not here." in text_of(host.prompt(script(bash("touch forbidden"))))
        assert not (machine.workspace / "forbidden").exists()
        assert host.dialogs() == []

        host.send("prompt", message=script("say Working.", "sleep"))
        host.until("message_update")
        host.send("abort")
        assert host.finish()["stopReason"] == "aborted"
        host.send("prompt", message=script(bash("sleep 100")))
        host.until("tool_execution_start")
        host.send("abort")
        host.finish()
        assert text_of(host.prompt(script("say Awake."))) == "Awake."

        reply = host.prompt(script("fail credits"))
        assert reply["stopReason"] == "error"
        assert "credits" in reply["errorMessage"]
        assert {each["pid"] for each in machine.prompts} == {first["pid"]}

        for victim in (lambda: machine.prompts[-1]["pid"], lambda: machine.proxies()[0].pid):
            host.send("prompt", message=script("say Working.", "sleep"))
            host.until("message_update")
            os.kill(victim(), signal.SIGKILL)
            assert host.finish()["stopReason"] == "error"
            assert "back" in text_of(host.prompt(script(bash("echo back"))))

    with machine.started("--continue") as host:
        assert text_of(host.prompt(script("say Again."))) == "Again."
    assert {each["session"] for each in machine.prompts} == {first["session"]}
    assert "Working." not in machine.prompts[-1]["text"]

    machine.agyproxy("setup", machine.host, "--remove", "--yes")
    assert list(machine.home.glob(".*/agent/extensions/agyproxy")) == []


def test_a_message_and_a_change_of_tools_during_a_tool(machine):
    machine.set_up()
    machine.extension(GATE)
    os.mkfifo(pipe := machine.workspace / "pipe")
    with machine.started() as host:
        host.send("prompt", message=script(bash("echo slow$((6 * 7))"), "say Unsteered."))
        with pipe.open("w"):
            host.ask("steer", message=script("say Steered."))
        assert text_of(host.finish()) == "Steered."
        assert "slow42" in machine.prompts[-1]["text"]

        host.prompt(script(bash("echo narrow")))
        names = {tool["name"] for tool in machine.prompts[-1]["tools"]["host"]}
        assert "bash" in names
        assert "edit" not in names
    assert len({each["session"] for each in machine.prompts}) == 1


def test_a_fork_a_compaction_and_a_lost_session_each_start_from_the_transcript(machine):
    machine.set_up()
    folder = machine.home / f".{machine.host}/agent"
    (folder / "settings.json").write_text('{"compaction": {"keepRecentTokens": 1}}')
    (folder / "config.yml").write_text(
        "compaction:\n  keepRecentTokens: 1\n  methodOrder: [soft]\n"
    )
    with machine.started() as host:
        host.prompt("apple " + script("say One."))
        host.prompt("banana " + script("say Two."))
        fork = "fork" if machine.host == "pi" else "branch"
        host.ask(fork, entryId=host.ask(f"get_{fork}_messages")["messages"][-1]["entryId"])
        host.prompt("cherry " + script("say Three."))
        original, _, forked = machine.prompts
        assert forked["session"] != original["session"]
        assert "apple" in forked["text"]
        assert "banana" not in forked["text"]
        assert forked["pid"] == original["pid"]

        host.ask("compact")
        host.prompt("damson " + script("say Four."))
        *earlier, compacted = machine.prompts
        assert compacted["session"] not in {each["session"] for each in earlier}
        assert [each["session"] for each in earlier].count(forked["session"]) == 1

    machine.delete_sessions()
    with machine.started("--continue") as host:
        assert text_of(host.prompt(script("say Five."))) == "Five."
    assert "damson" in machine.prompts[-1]["text"]


def test_questions_and_antigravitys_own_tools_go_to_the_user(machine):
    machine.set_up()
    machine.configure(antigravityTools=True)
    with machine.started() as host:
        host.pick = lambda dialog: dialog["options"][1]
        assert "Blue" in text_of(host.prompt(script("ask Which colour? | Red | Blue")))
        assert text_of(host.prompt(script("run echo one"))) == "Refused."
        host.pick = lambda dialog: dialog["options"][0]
        assert text_of(host.prompt(script("run echo two"))) == "Done."
        host.prompt(script("run echo two"))
        assert [title.split()[-1] for title in host.dialogs()] == ["colour?", "one", "two", "two"]
    # Without a screen, nobody can approve.
    argv = [*installs.command(machine.host), "--model", MODEL, "-p", script("run echo three")]
    assert machine.run(*argv).strip() == "Refused."


def test_sign_in_models_and_commands(machine):
    assert "agyproxy/gemini" not in machine.set_up([*KERNEL, "--signed-out"])
    with machine.started(model="agyproxy/default") as host:
        assert "agyproxy login" in host.prompt("first words")["errorMessage"]
        machine.agyproxy("login", "--method", "gemini-api-key")
        host.prompt(script("say In."))
        assert "first words" in machine.prompts[-1]["text"]

        assert f"{MODEL}  low, medium, high" in host.command("/agyproxy models")
        models = host.ask("get_available_models")["models"]
        ours = {each["id"]: each for each in models if each["provider"] == "agyproxy"}
        assert ours["gemini-3.8-flash"]["contextWindow"] == 1_048_576
        assert "Weekly" in host.command("/agyproxy quota")
        assert "kernel" in host.command("/agyproxy status")
        assert "host" in host.command("/agyproxy tools")
        assert "status | quota" in host.command("/agyproxy nonsense")
        assert len(machine.prompts) == 1

        (port,) = (
            each.laddr.port
            for each in psutil.Process(host.process.pid).net_connections()
            if each.status == psutil.CONN_LISTEN
        )
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        stranger = httpx.post(f"http://127.0.0.1:{port}/mcp", json=listing, trust_env=False)
        assert stranger.status_code == 401


def test_the_agent_is_replaced_once_it_holds_many_sessions(machine):
    machine.set_up()
    with machine.started() as host:
        for _ in range(10):
            assert text_of(host.prompt("Hello.")) == "Fine."
            host.ask("new_session")
    pids = [each["pid"] for each in machine.prompts]
    assert pids[:9] == [pids[0]] * 9
    assert pids[9] != pids[0]
