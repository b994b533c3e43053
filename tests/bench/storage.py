"""`python -m tests.bench.storage`: how the storage fixes scale with a conversation's length.

The conversations repeat the real rows of a sample. The agent is a stand-in that costs next to
nothing, so the times are agyproxy's. Exits with 1 if a target is missed.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from tests.engine.agent.replay import replay
from tests.engine.samples import change, install

LENGTHS = (200, 10_000, 20_000)
PRICES = 'usage.prices={"gemini-3.8-flash" = {input = 2, output = 10}}'
AGENT = """
import json, pathlib, shutil, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"stopReason": "end_turn"} if request["method"] == "session/prompt" else {}
    if request["method"] == "initialize":
        result = {"protocolVersion": 1, "agentInfo": {"name": "antigravity-acp", "version": "1"}}
    elif request["method"] == "session/load":
        with open(sys.argv[1]) as replay:
            shutil.copyfileobj(replay, sys.stdout)
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
REPEAT = """
WITH RECURSIVE new(idx) AS (SELECT :start UNION ALL SELECT idx + 1 FROM new WHERE idx + 1 < :end)
INSERT INTO steps (idx, step_type, status, metadata, step_payload)
SELECT new.idx, step_type, status, metadata,
       unhex(replace(hex(step_payload), hex('call-'), hex(printf('%05d', new.idx / 9))))
FROM new JOIN steps ON steps.idx = new.idx % 9;
INSERT INTO gen_metadata (data)
SELECT data FROM steps, gen_metadata WHERE steps.idx >= :start AND step_type = 15
   AND gen_metadata.idx = 0;
"""


def conversation(steps):
    """A database, and beside it the replay that kernel 1.5.0 would send for it."""
    path = install("tools", uuid.uuid4())
    change(path, REPEAT, {"start": 9, "end": steps})
    with path.with_suffix(".replay").open("w") as file:
        for update in replay(path):
            params = {"sessionId": path.stem, "update": update}
            frame = {"jsonrpc": "2.0", "method": "session/update", "params": params}
            print(json.dumps(frame), file=file)
    return path


class Proxy:
    def __init__(self, path):
        self.path = path
        agent = [sys.executable, "-c", AGENT, path.with_suffix(".replay")]
        options = ["--only", "sqlite,history,usage", "--set", PRICES]
        command = [sys.executable, "-m", "agyproxy", *options, "--", *agent]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.peak_megabytes = 0
        self.request("initialize", protocolVersion=1)

    def load(self):
        seconds, updates = self.request(
            "session/load", sessionId=self.path.stem, cwd="/", mcpServers=[]
        )
        assert updates > self.steps()
        return seconds

    def turn(self):
        change(self.path, REPEAT, {"start": self.steps(), "end": self.steps() + 9})
        seconds, updates = self.request("session/prompt", sessionId=self.path.stem, prompt=[])
        assert updates == 1
        return seconds

    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def steps(self):
        return change(self.path, "SELECT max(idx) + 1 FROM steps")[0][0]

    def request(self, method, **params):
        """The seconds until its answer, and how many updates came before that."""
        frame = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        started = time.perf_counter()
        self.process.stdin.write(json.dumps(frame).encode() + b"\n")
        self.process.stdin.flush()
        updates, usage = 0, psutil.Process(self.process.pid)
        while b'"session/update"' in (line := self.process.stdout.readline()):
            if (updates := updates + 1) % 200 == 0:
                self.peak_megabytes = max(self.peak_megabytes, usage.memory_info().rss / 1e6)
        assert "result" in json.loads(line), line
        return time.perf_counter() - started, updates


def measure_load(path):
    """A first load in a fresh process: median seconds, median CPU seconds and peak megabytes."""
    seconds, cpu, megabytes = [], [], []
    for _ in range(3):
        with (proxy := Proxy(path)).process:
            before = proxy.cpu_seconds()
            seconds.append(proxy.load())
            cpu.append(proxy.cpu_seconds() - before)
            megabytes.append(proxy.peak_megabytes)
    return statistics.median(seconds), statistics.median(cpu), max(megabytes)


def measure_turns(paths):
    """The median seconds of a turn. They take turns, so that a busy machine slows all alike."""
    with contextlib.ExitStack() as stack:
        proxies = [Proxy(path) for path in paths]
        for proxy in proxies:
            stack.enter_context(proxy.process)
            proxy.load()
        rounds = [[proxy.turn() for proxy in proxies] for _ in range(100)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(GEMINI_HOME=home, AGYPROXY_HOME=str(Path(home, "agyproxy")))
        paths = [conversation(steps) for steps in LENGTHS]
        files = [path.stat().st_size / 1e6 for path in paths]
        loads, cpus, peaks = zip(*map(measure_load, paths), strict=True)
        turns = measure_turns(paths)
    print("  steps  file (MB)  load (s)  its CPU (s)  peak (MB)  turn (s)")
    for row in zip(LENGTHS, files, loads, cpus, peaks, turns, strict=True):
        print("{:7,} {:10.0f} {:9.2f} {:12.2f} {:10.0f} {:9.4f}".format(*row))
    targets = {
        "10,000 steps load in under 2 s": loads[1] < 2,
        "memory grows by under a fifth of the file's size": peaks[2] - peaks[0] < files[2] / 5,
        "usage costs no more per turn in a long conversation": turns[2] < turns[0] * 1.5,
    }
    for target, met in targets.items():
        print("met:" if met else "MISSED:", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
