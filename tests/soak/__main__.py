"""`python -m tests.soak`: drive real processes through many turns and faults, and fuzz parsers."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from tests.soak import fuzz
from tests.soak.agents import real_engine, simulated_kernel
from tests.soak.run import ENGINE, FULL, SHORT, soak


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--short", action="store_true", help="the form for CI")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", action="store_true", help="a shorter form on the real engine")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.engine and not options.isolated:
        return isolated()

    size = ENGINE if options.engine else SHORT if options.short else FULL
    with tempfile.TemporaryDirectory(prefix="agyproxy-soak-") as scratch:
        folder = Path(scratch)
        with real_engine(folder) if options.engine else simulated_kernel(folder) as agent:
            figures, problems = trio.run(soak, agent, folder, size, options.seed)
    if not options.engine:
        more_figures, more_problems = fuzz.run_all(options.seed, 1 if options.short else 10)
        figures, problems = figures | more_figures, problems + more_problems
    for name, value in figures.items():
        print(f"{name:<24} {value}")
    for problem in problems[:30]:
        print(f"FAILED: {problem}")
    print(f"{len(problems)} problems with seed {options.seed}.")
    return bool(problems)


def isolated():
    """Run again, cut off from the network as the engine tests are."""
    from tests.engine.__main__ import LOOPBACK_ONLY, can_isolate
    from tests.engine.environments import NEWEST, engine_python

    engine_python(NEWEST)
    if not (prefix := LOOPBACK_ONLY if can_isolate() else []):
        print("This system allows no network namespace; running without one.", file=sys.stderr)
    command = [sys.executable, "-m", "tests.soak", "--isolated", *sys.argv[1:]]
    return subprocess.call([*prefix, *command])


if __name__ == "__main__":
    sys.exit(main())
