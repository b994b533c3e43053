"""The simulated kernel on real stdio."""

import argparse
import gc
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import get_args

import attrs
import trio

from ._failures import ErrorLog
from ._kernel import Kernel
from ._launch import START_FAILURES
from ._profiles import PROFILES
from ._recording import read_recording
from ._stdio import standard_streams


def _delay(text: str) -> tuple[str, float]:
    method, _, seconds = text.partition("=")
    return method, float(seconds)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m agyproxy.testing.kernel",
        description="A simulation of Google's Antigravity ACP server, with its defects.",
    )
    add = parser.add_argument
    add("--profile", choices=PROFILES, default="1.5", help="the release to imitate")
    add("--play", nargs="+", action="extend", default=[], metavar="FILE", help="play recordings")
    add("--version", action="store_true", help="print the build label")
    add("--uid", help="accepted, as on Linux")
    add("--signed-out", dest="signed_in", action="store_false", help="need `authenticate` first")
    add("--expired", action="store_true", help="start a sign-in when a session is opened")
    add("--loopback", action="store_true", help="listen for the sign-in's redirect")
    add("--link-stream", choices=["stdout", "stderr"], help="where the sign-in link goes")
    add("--check-harness", action="store_true", help="need the harness beside the program")
    add("--argv0", metavar="PATH", help='the path of the program, for a wrapper script\'s "$0"')
    add("--platform", choices=["linux", "darwin", "win32"], help="check --uid= as on this system")
    add("--start-failure", choices=START_FAILURES, help="die at the start")
    add("--ignore-eof", action="store_true", help="outlive stdin, as on Windows")
    add("--workflow-skill", action="store_true", help="write run-workflow into each session's cwd")
    add("--connect-mcp", action="store_true", help="really open the HTTP MCP servers")
    add("--no-glog", dest="glog", action="store_false", help="no routine lines on stderr")
    add(
        "--telemetry", action=argparse.BooleanOptionalAction, default=False, help="RAW WS MSG lines"
    )
    add("--error-log", choices=get_args(ErrorLog), default="before", help="a failure's log line")
    add("--fs-overtakes", action="store_true", help="send fs requests before their tool calls")
    add("--delay", type=_delay, action="append", default=[], metavar="METHOD=SECONDS")
    return parser


def _home() -> Path:
    """Never the user's real ~/.gemini, unless GEMINI_HOME names it."""
    if chosen := os.environ.get("GEMINI_HOME"):
        return Path(chosen)
    if user := os.environ.get("HOME") or os.environ.get("USERPROFILE"):
        return Path(user, ".cache/agyproxy-simulated-kernel")
    owner = ""
    if sys.platform != "win32":
        owner = f"-{os.getuid()}"
    return Path(tempfile.gettempdir(), f"agyproxy-simulated-kernel{owner}")


def _die_by(number: int) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), number)
    sys.exit(128 + number)


def main() -> None:
    gc.freeze()  # What is imported stays for good, and looking at it would delay each exit.
    parser = _parser()
    settings = vars(parser.parse_args())
    profile = PROFILES[settings.pop("profile")]
    if settings.pop("version"):
        print(f"Built as a simulation, by agyproxy\nBuild label: {profile.version}")
        return
    if stream := settings.pop("link_stream"):
        profile = attrs.evolve(profile, link_stream=stream)
    try:
        settings["play"] = read_recording(*settings["play"])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    del settings["uid"]
    argv = [settings.pop("argv0") or sys.argv[0], *sys.argv[1:]]
    delays = dict(settings.pop("delay"))
    kernel = Kernel(profile, home=_home(), delays=delays, keep_records=False, **settings)

    async def serve() -> int:
        return await kernel.serve(*standard_streams(), argv=argv, env=os.environ)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = trio.run(serve)
    if status < 0:
        _die_by(-status)
    sys.exit(status)


if __name__ == "__main__":
    main()
