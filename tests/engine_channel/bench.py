"""`python -m tests.engine_channel.bench`: a first turn, against a script on Google's SDK.

Both talk to a scripted model that answers at once. Memory is the sum of the resident sizes, at the
first word, of every process but the engine. Linux only.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from agyproxy.antigravity.channels.engine import VERSION
from agyproxy.testing import AGYPROXY
from tests.engine.environments import engine_python
from tests.engine.model import Model
from tests.engine_channel.rig import engine_program, variables

WORD = "Pronto"
TARGETS = {"start to the first word, ms": 0.7, "memory beside the engine, MB": 1.0}


def speak_acp(process, cwd):
    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)
        return (frame["result"] for frame in map(json.loads, process.stdout) if "id" in frame)

    next(ask("initialize", protocolVersion=1))
    session = next(ask("session/new", cwd=cwd, mcpServers=[]))["sessionId"]
    ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hello"}])


def first_word(command, env, speak=None):
    with tempfile.TemporaryDirectory() as cwd:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started = time.perf_counter()
        with subprocess.Popen(command, env=env, cwd=cwd, **pipes) as process:
            if speak:
                speak(process, cwd)
            assert any(WORD in line for line in process.stdout)
            seconds = time.perf_counter() - started
            family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            size = sum(each.memory_info().rss for each in family if each.name() != "localharness")
            process.communicate()
    return seconds * 1000, size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    # agyproxy is installed with its bytecode, so the SDK gets the same.
    compileall.compile_dir(Path(engine_program()).parents[3], quiet=2)
    with Model() as model, tempfile.TemporaryDirectory() as home:
        model.always(WORD)
        env = {"PATH": os.environ["PATH"], "HOME": home}
        script = [engine_python(VERSION), Path(__file__).with_name("sdk_turn.py"), model.url]
        # The first round unpacks the engine's helper program, and doesn't count.
        rounds = [
            (first_word(AGYPROXY, env | variables(model), speak_acp), first_word(script, env))
            for _ in range(runs + 1)
        ][1:]
    print(
        f"Medians of {runs} alternating runs\n{'':32}{'agyproxy':>9}{'SDK':>9}{'ratio':>7}  target"
    )
    missed = False
    for index, (name, target) in enumerate(TARGETS.items()):
        ours, theirs = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
        print(f"{name:32}{ours:9.0f}{theirs:9.0f}{ours / theirs:7.2f}  <= {target}")
        missed |= ours / theirs > target
    return missed


if __name__ == "__main__":
    sys.exit(main())
