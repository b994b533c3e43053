"""agyproxy against an empty Node relay on the official SDK, and how agyproxy scales. Linux only."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.bench.agent import CHUNKS, MARKDOWN
from tests.bench.driver import PROXY, RELAY, Driver

CHUNK_COUNT = 4000 * len(CHUNKS)
EACH_CHUNK = Path(__file__).with_name("each_chunk.py")
TURN_COUNT = 1500
#: Each measure, and what its ratio to the relay must be.
TARGETS = {
    "streamed chunks per second": (">=", 3),
    "the same, if middleware wants each": (">=", 1),
    "round trip of a one-chunk turn, ms": ("<=", 1.3),
    "peak memory, MB": ("<=", 0.5),
    "start to the initialize result, ms": ("<=", 1.3),
}


def chunks_per_second(driver, session):
    before = driver.received_bytes
    seconds = driver.timed(driver.prompt(session, f"stream {CHUNK_COUNT}"))
    # Chunks may be joined, so only their text can be counted on.
    text = len(MARKDOWN) * CHUNK_COUNT / len(CHUNKS)
    assert driver.received_bytes - before > text, "text went missing"
    return CHUNK_COUNT / seconds


def one_run(adapter, wanting_each):
    with Driver(wanting_each) as driver:
        apart = chunks_per_second(driver, driver.new_session())
    with Driver(adapter) as driver:
        session = driver.new_session()
        trips = [driver.timed(driver.prompt(session, "hello")) for _ in range(TURN_COUNT)]
        return (
            chunks_per_second(driver, session),
            apart,
            statistics.median(trips) * 1000,
            driver.peak_megabytes(),
            driver.start_seconds * 1000,
        )


def compare(proxy, runs):
    wanting_each = [*proxy[:-1], "--load", str(EACH_CHUNK), "--"]
    rounds = [(one_run(proxy, wanting_each), one_run(RELAY, RELAY)) for _ in range(runs)]
    print(f"Medians of {runs} alternating runs")
    print(f"{'':38}{'agyproxy':>11}{'Node relay':>12}{'ratio':>8}  target")
    for index, (name, (sign, target)) in enumerate(TARGETS.items()):
        ours, theirs = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
        met = ours / theirs >= target if sign == ">=" else ours / theirs <= target
        digits = 3 if ours < 10 else 0
        print(
            f"{name:38}{ours:11,.{digits}f}{theirs:12,.{digits}f}{ours / theirs:8.2f}"
            f"  {sign} {target}{'' if met else '  MISSED'}"
        )


def chunks(driver, count):
    return driver.timed(driver.prompt(driver.new_session(), f"stream {count}"))


def tool_calls(driver, count):
    return driver.timed(driver.prompt(driver.new_session(), f"tools {count}"))


def images(driver, count):
    image = {"type": "image", "mimeType": "image/png", "data": "iVBO" * 5_000_000}
    session = driver.new_session()
    return sum(driver.timed(driver.prompt(session, "look", image)) for _ in range(count))


def image(driver, megabytes):
    block = {"type": "image", "mimeType": "image/png", "data": "iVBO" * 250_000 * megabytes}
    return driver.timed(driver.prompt(driver.new_session(), "look", block))


def sessions(driver, count):
    started = time.perf_counter()
    ids = [driver.new_session() for _ in range(count)]
    driver.timed(*(driver.prompt(id, "stream 100") for id in ids))
    return time.perf_counter() - started


def scale(proxy):
    print(f"\n{'agyproxy alone':38}{'size':>11}{'seconds':>12}{'MB':>8}")
    loads = [
        ("chunks in a turn", chunks, (50_000, 500_000)),
        ("tool calls in a turn", tool_calls, (1000, 10_000)),
        # Ten times 20 MB is past the limit of a line, so that much goes as ten prompts.
        ("megabytes in one image", image, (2, 20, 60)),
        ("prompts with a 20 MB image", images, (1, 10)),
        ("sessions, each with a turn at once", sessions, (100, 1000)),
    ]
    for name, load, sizes in loads:
        for size in sizes:
            with Driver(proxy) as driver:
                seconds = load(driver, size)
                print(f"{name:38}{size:11,}{seconds:12.3f}{driver.peak_megabytes():8.0f}")
    with Driver(proxy) as driver:
        driver.timed(driver.prompt(driver.new_session(), "hello"))
        time.sleep(1)
        before = driver.wake_ups()
        time.sleep(5)
        print(f"wake-ups in 5 idle seconds: {driver.wake_ups() - before}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--only", help="use only these fixes, not all that are installed")
    parser.add_argument(
        "--compare-only", action="store_true", help="only the comparison with the relay"
    )
    arguments = parser.parse_args()
    proxy = [*PROXY, *([] if arguments.only is None else ["--only", arguments.only]), "--"]
    compare(proxy, arguments.runs)
    if not arguments.compare_only:
        scale(proxy)
        statuses = []
        for part in ("storage", "growth"):
            print(flush=True)
            statuses.append(subprocess.call([sys.executable, "-m", f"tests.bench.{part}"]))
        sys.exit(any(statuses))


if __name__ == "__main__":
    main()
