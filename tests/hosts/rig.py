"""A user's machine with one host, and pi or Oh My Pi driven through its RPC mode."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import psutil

from tests.hosts import installs

KERNEL = [sys.executable, "-P", str(Path(__file__).with_name("kernel.py")), "--connect-mcp"]
MODEL = "agyproxy/gemini-3.8-flash"


def script(*directives):
    """A prompt on which the model in kernel.py does these things."""
    return f">> {' ;; '.join(directives)} <<"


@attrs.frozen
class Machine:
    host: str
    home: Path
    workspace: Path

    @property
    def env(self):
        path = f"{installs.NODE}:/usr/bin:/bin"
        # Compiled code is shared between tests, so that a host starts sooner.
        caches = ("NODE_COMPILE_CACHE", "BUN_RUNTIME_TRANSPILER_CACHE_PATH")
        caches = {name: str(installs.FOLDER / "cache" / name) for name in caches}
        return {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8", **caches}

    def set_up(self, agent=KERNEL, *options):
        """Make `agent` Google's program, and run `agyproxy setup`."""
        program = self.use_agent(agent)
        return self.agyproxy("setup", self.host, "--yes", "--no-download", "-b", program, *options)

    def use_agent(self, agent):
        program = self.home / "agy_acp_server.par"
        program.write_text(f"#!/bin/sh\nexec {shlex.join(agent)}\n")
        program.chmod(0o755)
        return program

    def agyproxy(self, *arguments):
        return self.run(Path(sys.executable).with_name("agyproxy"), *arguments)

    def run(self, *argv):
        done = subprocess.run(
            argv,
            env=self.env,
            cwd=self.workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def configure(self, **settings):
        (file,) = self.home.glob(".*/**/extensions/agyproxy/settings.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | settings))

    def extension(self, source):
        """Give the host another extension."""
        (self.home / f".{self.host}/agent/extensions/other.js").write_text(source)

    @property
    def prompts(self):
        """What has reached the model in kernel.py."""
        log = self.home / "prompts.jsonl"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    def processes(self):
        """All that were started on this machine, which is told by their HOME."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home) and process.pid != os.getpid():
                    found.append(process)
        return found

    def delete_sessions(self):
        """Delete what the simulated kernel has saved, once that has ended."""
        psutil.wait_procs([each for each in self.processes() if KERNEL[2] in _argv(each)])
        shutil.rmtree(self.home / ".cache/agyproxy-simulated-kernel")

    def proxies(self):
        return [each for each in self.processes() if _argv(each)[-1:] == ["host"]]

    @contextlib.contextmanager
    def started(self, *flags, model=MODEL):
        offline = ["--offline"] if self.host == "pi" else []
        argv = [*installs.command(self.host), *offline, "--mode", "rpc", "--model", model, *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, env=self.env, cwd=self.workspace, **pipes) as process:
            try:
                host = Rpc(process, "agent_settled" if self.host == "pi" else "agent_end")
                host.ask("set_auto_retry", enabled=False)
                yield host
                process.communicate(timeout=60)
            finally:
                process.kill()


@attrs.define
class Rpc:
    process: subprocess.Popen
    #: The event after which the host takes the next prompt.
    last_event: str
    events: list = attrs.Factory(list)
    #: From a dialog to the option that the user picks.
    pick: object = None

    def send(self, type, **fields):
        print(json.dumps({"type": type, **fields}), file=self.process.stdin, flush=True)

    def until(self, type, **fields):
        for line in self.process.stdout:
            self.events.append(event := json.loads(line))
            if event.get("method") == "select" and self.pick:
                self.send("extension_ui_response", id=event["id"], value=self.pick(event))
            if (fields | {"type": type}).items() <= event.items():
                return event
        raise AssertionError(f"The host has ended, after {self.events[-3:]}")

    def ask(self, type, **fields):
        self.send(type, **fields)
        response = self.until("response", command=type)
        assert response["success"], response
        return response.get("data")

    def prompt(self, message, **fields):
        """Run a turn, and return the last reply."""
        self.send("prompt", message=message, **fields)
        return self.finish()

    def finish(self):
        self.until(self.last_event)
        return self.last_reply()

    def last_reply(self):
        ended = [event["message"] for event in self.events if event["type"] == "message_end"]
        return [message for message in ended if message["role"] == "assistant"][-1]

    def command(self, line):
        """Run a slash command, and return what it shows."""
        self.send("prompt", message=line)
        return self.until("extension_ui_request", method="notify")["message"]

    def dialogs(self):
        return [event["title"] for event in self.events if event.get("method") == "select"]


def _argv(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def text_of(message, kind="text"):
    return "".join(block[kind] for block in message["content"] if block["type"] == kind)
