"""The agent of a killed agyproxy lives on for a moment, and may write after its lock is gone."""

import contextlib
import os
import sys
import time

#: Set in the agent's environment, to its writer and agyproxy's process id.
VARIABLE = "AGYPROXY_WRITER"
#: By then the keeper has killed them.
_SECONDS_TO_DIE = 5


def mark(writer: int) -> str:
    return f"{writer}:{os.getpid()}"


def started_us(writer: int) -> bool:
    """Whether this agyproxy is the agent of another, which then holds the lock for both."""
    return os.environ.get(VARIABLE, "").startswith(f"{writer}:")


def wait_for(writer: int) -> None:
    """If the writer's agyproxy is dead, block until its agent's processes are too."""
    if sys.platform == "win32":  # The job object ends them together.
        return
    import psutil

    def lives(pid: int) -> bool:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + _SECONDS_TO_DIE
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            whose, _, proxy = psutil.Process(pid).environ().get(VARIABLE, "").partition(":")
            if whose == str(writer) and not lives(int(proxy)):
                while lives(pid) and time.monotonic() < deadline:
                    time.sleep(0.02)
