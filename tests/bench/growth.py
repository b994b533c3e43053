"""`python -m tests.bench.growth`: many sessions, and bytes for plans and live output.

Every fix is on. Exits with 1 if a target is missed.
"""

import os
import sys
import tempfile
import time
import uuid

from tests.bench.driver import PROXY, Driver
from tests.engine.samples import install

SESSION_COUNT = 5000
SIZES = (100, 1000)
SECONDS_TO_RECLAIM = 10


def list_twice():
    """The seconds of each `session/list`, and how many files they left in Google's folder."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["GEMINI_HOME"] = home
        paths = [install("chat", uuid.uuid4()) for _ in range(SESSION_COUNT)]
        folder, seconds = paths[0].parent, []
        with Driver([*PROXY, "--"], GEMINI_HOME=home, CONVERSATIONS=str(folder)) as driver:
            for _ in range(2):
                started = time.perf_counter()
                sessions = driver.request("session/list", {})["sessions"]
                seconds.append(time.perf_counter() - started)
                assert sum("title" in each for each in sessions) == SESSION_COUNT
        return *seconds, len({*folder.iterdir()} - {*paths})


def bytes_for(order):
    with Driver([*PROXY, "--"]) as driver:
        driver.timed(driver.prompt(driver.new_session(), order))
        return driver.received_bytes


def reclaims():
    """Whether the agent, and so the engines that it would have, ends once sessions are closed."""
    with Driver([*PROXY, "--"]) as driver:
        for session in [driver.new_session() for _ in range(12)]:
            driver.request("session/close", {"sessionId": session})
        deadline = time.monotonic() + SECONDS_TO_RECLAIM
        while driver.has_agent() and time.monotonic() < deadline:
            time.sleep(0.1)
        ended = not driver.has_agent()
        driver.timed(driver.prompt(driver.new_session(), "hello"))
        return ended


def main():
    first, second, left = list_twice()
    print(f"session/list of {SESSION_COUNT:,} sessions: {first:.2f} s, then {second:.2f} s")
    targets = {
        "a second list takes under 0.9 s": second < 0.9,
        "it leaves no file in Google's folder": not left,
        f"12 closed sessions end the agent within {SECONDS_TO_RECLAIM} s": reclaims(),
    }
    for name, order in (("background commands", "background"), ("steps of live output", "output")):
        few, many = (bytes_for(f"{order} {size}") for size in SIZES)
        print(f"bytes for {SIZES[0]:,} and {SIZES[1]:,} {name}: {few:,} and {many:,}")
        targets[f"bytes are in proportion to the {name}"] = many / few < 1.2 * SIZES[1] / SIZES[0]
    for target, met in targets.items():
        print("met:" if met else "MISSED:", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
