"""The bus without ACP: hide some tools of an MCP server that speaks on stdio.

python mcp_filter.py TOOL,TOOL SERVER [ARGUMENT...]
"""

import subprocess
import sys
from collections.abc import Sequence

import attrs
import trio

from agyproxy.bus import (
    INVALID_PARAMS,
    JSON,
    Bus,
    Forward,
    Middleware,
    Model,
    Request,
    RpcError,
    Side,
    on,
)
from agyproxy.transports.stdio import Stdio


@attrs.frozen(kw_only=True, slots=False)
class Tools(Model):
    tools: Sequence[JSON]


class ListTools(Request[Tools]):
    method = "tools/list"
    toward = Side.SERVER


@attrs.frozen(kw_only=True, slots=False)
class CallTool(Request[Model]):
    method = "tools/call"
    toward = Side.SERVER

    name: str


class HideTools(Middleware):
    guard = True

    def __init__(self, hidden: Sequence[str]) -> None:
        self.hidden = hidden

    @on
    async def listing(self, request: ListTools, forward: Forward[ListTools, Tools]) -> Tools:
        result = await forward(request)
        return attrs.evolve(result, tools=[t for t in result.tools if t["name"] not in self.hidden])

    @on
    async def call(self, request: CallTool, forward: Forward[CallTool, Model]) -> Model:
        if request.name in self.hidden:
            raise RpcError(f"Unknown tool: {request.name}", code=INVALID_PARAMS)
        return await forward(request)


async def main(hidden: str, command: Sequence[str]) -> None:
    bus = Bus([HideTools(hidden.split(","))])
    server = await trio.lowlevel.open_process(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert server.stdio
    async with (
        server.stdio,
        bus.running(),
        bus.connect(Side.SERVER, server.stdio),
        bus.connect(Side.CLIENT, Stdio().stream) as client,
    ):
        await client.ended.wait()
        await client.drain()
    await server.wait()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    trio.run(main, sys.argv[1], sys.argv[2:])
