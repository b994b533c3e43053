"""A cap is an exact list of MCP tools, each named as server/tool. None stands for no cap."""

import re
from collections.abc import Sequence

from agyproxy import INVALID_PARAMS, OpenSession, RpcError, dig

Cap = Sequence[str] | None


def check(cap: object) -> None:
    if not isinstance(cap, list | tuple | None):
        raise ValueError("a cap must be a list of tools")
    for name in cap or ():
        if not (isinstance(name, str) and re.fullmatch(r"[^*/()]+/[^*/()\s]+", name)):
            raise ValueError(f"name each MCP tool exactly, as server/tool, not {name!r}")


def requested(request: OpenSession, key: str) -> Cap:
    cap: Cap = dig(request.meta, "agyproxy", key)
    if isinstance(cap, dict) and not cap:  # Lua may write an empty list as an object.
        cap = []
    try:
        check(cap)
    except ValueError as error:
        raise RpcError(f"Bad {key}: {error}.", code=INVALID_PARAMS) from None
    return cap


def narrowest(*caps: Cap) -> Cap:
    given = [cap for cap in caps if cap is not None]
    return [name for name in given[0] if all(name in cap for cap in given)] if given else None


def server_of(name: str) -> str:
    return name.partition("/")[0]
