"""An editor that parses nothing but answers, so that it is never what limits the speed."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
PROXY = [str(Path(sys.executable).with_name("agyproxy"))]
RELAY = [shutil.which("node") or "node", str(Path(__file__).parent.parent / "node/relay.js")]


class Driver:
    """Starts an adapter in front of the agent, in a scratch home, and shakes hands."""

    def __init__(self, adapter, **variables):
        self._home = tempfile.TemporaryDirectory()
        self._id = self.received_bytes = 0
        environment = {"HOME": self._home.name, "PATH": os.environ["PATH"], **variables}
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [*adapter, *AGENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._home.name,
            env=environment,
        )
        self.request("initialize", {"protocolVersion": 1})
        self.start_seconds = time.perf_counter() - started

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()
        self._home.cleanup()

    def new_session(self):
        return self.request("session/new", {"cwd": self._home.name, "mcpServers": []})["sessionId"]

    def encode(self, method, params):
        self._id += 1
        message = {"jsonrpc": "2.0", "id": self._id, "method": method, "params": params}
        return json.dumps(message, separators=(",", ":")).encode() + b"\n"

    def prompt(self, session, text, *blocks):
        prompt = [{"type": "text", "text": text}, *blocks]
        return self.encode("session/prompt", {"sessionId": session, "prompt": prompt})

    def request(self, method, params):
        return self._exchange([self.encode(method, params)])[0]

    def timed(self, *requests):
        """The seconds from sending these prompts to their last answer."""
        started = time.perf_counter()
        results = self._exchange(requests)
        seconds = time.perf_counter() - started
        assert all(result["stopReason"] == "end_turn" for result in results), results
        return seconds

    def _exchange(self, requests):
        self.process.stdin.write(b"".join(requests))
        self.process.stdin.flush()
        answers, rest = [], b""
        while len(answers) < len(requests):
            data = os.read(self.process.stdout.fileno(), 2**20)
            assert data, "the adapter has ended"
            self.received_bytes += len(data)
            whole, _, rest = (rest + data).rpartition(b"\n")
            answers += re.findall(rb'\{"jsonrpc":"2.0","id":.*', whole)
        return [json.loads(answer)["result"] for answer in answers]

    def _own_processes(self):
        """The adapter and its helpers, without the agent."""
        root = psutil.Process(self.process.pid)
        return [each for each in (root, *root.children(recursive=True)) if each.cmdline() != AGENT]

    def has_agent(self):
        return bool(psutil.Process(self.process.pid).children())

    def peak_megabytes(self):
        """Its peak resident size, and those pages of its helpers that it doesn't share."""
        root, *helpers = self._own_processes()
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{root.pid}/status").read_text())[1]
        return (int(peak) * 1024 + sum(each.memory_full_info().uss for each in helpers)) / 1e6

    def wake_ups(self):
        """How often any of its threads has been given the processor."""
        tasks = [
            t for each in self._own_processes() for t in Path(f"/proc/{each.pid}/task").iterdir()
        ]
        return sum(int((task / "schedstat").read_text().split()[2]) for task in tasks)
