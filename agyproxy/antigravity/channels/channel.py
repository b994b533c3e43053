"""What every channel says about itself."""

from collections.abc import Callable, Sequence

import attrs

from agyproxy.antigravity.find import Kind
from agyproxy.antigravity.machine import Machine


@attrs.frozen(kw_only=True)
class Channel:
    """One way to reach Antigravity. Each subpackage has one, as `CHANNEL`."""

    #: As `--channel` takes it.
    name: str
    #: Which of Google's programs it runs.
    needs: Kind
    #: What its agent calls itself in the handshake.
    agent_name: str
    #: The command line that starts its agent, given the path of that program.
    command: Callable[[str, Machine], tuple[str, ...]]
    #: Whether a command line, which may be the user's own, starts its agent.
    is_started_by: Callable[[Sequence[str]], bool]
