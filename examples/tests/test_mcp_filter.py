import sys

import pytest

from agyproxy import RpcError
from agyproxy.testing import spawned
from examples import mcp_filter

SERVER = """
from mcp.server import MCPServer
server = MCPServer("files")
server.tool(name="read")(lambda: "contents")
server.tool(name="delete")(lambda: "deleted")
server.run()
"""


async def test_a_hidden_tool_is_neither_listed_nor_called():
    command = (sys.executable, mcp_filter.__file__, "delete", sys.executable, "-c", SERVER)
    async with spawned(*command, start=False) as client:
        info = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}
        await client.request("initialize", hello)
        client.notify("notifications/initialized")
        assert [tool["name"] for tool in (await client.request("tools/list"))["tools"]] == ["read"]
        result = await client.request("tools/call", {"name": "read", "arguments": {}})
        assert result["content"][0]["text"] == "contents"
        with pytest.raises(RpcError, match="Unknown tool: delete"):
            await client.request("tools/call", {"name": "delete", "arguments": {}})
    assert client.process.returncode == 0
