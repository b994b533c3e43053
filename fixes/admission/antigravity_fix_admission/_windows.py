import os
import sys

assert sys.platform == "win32"


def kept_with_agent(descriptor: int) -> tuple[int, ...]:
    # The agent's job object ends it together with us.
    return ()


def why_unsafe(folder: os.stat_result) -> str | None:
    return None
