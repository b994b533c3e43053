import os
import stat
import sys

assert sys.platform != "win32"


def kept_with_agent(descriptor: int) -> tuple[int, ...]:
    return (descriptor,)


def why_unsafe(folder: os.stat_result) -> str | None:
    if folder.st_uid != os.geteuid():
        return "belongs to another user"
    if (mode := stat.S_IMODE(folder.st_mode) & 0o777) != 0o700:
        return f"has mode {mode:03o}, and needs 700"
    return None
