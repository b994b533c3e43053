"""A stand-in for Google's Antigravity ACP server, with its defects.

It shares no code with the proxy, so that the two cannot agree on a mistake.
The reference is docs/simulated-kernel.md.
"""

from ._directives import directives
from ._failures import FAILURES
from ._kernel import Kernel, Model, Start
from ._profiles import PROFILES, Profile
from ._prompt import Prompt
from ._recording import Recorded, read_recording
from ._turn import Turn

__all__ = [
    "FAILURES",
    "PROFILES",
    "Kernel",
    "Model",
    "Profile",
    "Prompt",
    "Recorded",
    "Start",
    "Turn",
    "directives",
    "read_recording",
]
