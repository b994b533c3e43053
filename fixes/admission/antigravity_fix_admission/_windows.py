import msvcrt
import os
import sys

assert sys.platform == "win32"


def try_lock(descriptor: int) -> bool:
    """The lock lasts until the descriptor is closed."""
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except PermissionError:
        return False
    return True


def kept_with_agent(descriptor: int) -> tuple[int, ...]:
    # The agent's job object ends it together with us.
    return ()


def why_unsafe(folder: os.stat_result) -> str | None:
    return None
