"""The agent as a child process whose whole tree dies with agyproxy."""

import sys

from agyproxy.transports._process_trees import holds_leftovers

if sys.platform == "win32":
    from agyproxy.transports._process_windows import spawn_process
else:
    from agyproxy.transports._process_posix import spawn_process

__all__ = ["holds_leftovers", "spawn_process"]
