"""The agent as a child process whose whole tree dies with agyproxy."""

import sys

if sys.platform == "win32":
    from agyproxy.transports._process_windows import spawn_process
else:
    from agyproxy.transports._process_posix import spawn_process

__all__ = ["spawn_process"]
