"""How an agent is to be started."""

from collections.abc import Mapping
from typing import Self

import attrs


@attrs.frozen
class Launch:
    """An agent's command line and its whole environment."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    #: Descriptors that stay open until the agent's last process is gone, even if agyproxy is
    #: killed first. The agent does not inherit them. POSIX only.
    keep_open: tuple[int, ...] = ()

    def with_env(self, **variables: str) -> Self:
        return attrs.evolve(self, env={**self.env, **variables})
