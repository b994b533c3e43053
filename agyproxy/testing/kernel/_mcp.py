"""The engine's MCP client, over HTTP."""

import json
from contextlib import suppress

import httpx
import trio

from ._failures import Failure, mcp_error
from ._pipes import Json

_NEWEST = "2026-07-28"
_CLIENT = {"name": "antigravity-client", "version": "v1.0.0"}
_CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "roots": {"listChanged": True}}
_ENVELOPE = {
    "io.modelcontextprotocol/clientCapabilities": _CAPABILITIES,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/protocolVersion": _NEWEST,
}


class McpError(Exception):
    """The exchange failed, and so did the connection unless this is a `_Declined`."""


class _Declined(McpError):
    """An HTTP error, or a JSON-RPC error with the right id."""


async def connect(entries: list[Json]) -> dict[str, "McpServer"] | Failure:
    """Open each server that has a URL; `sse` is treated as streamable HTTP too."""
    servers = {entry["name"]: McpServer(entry) for entry in entries if "url" in entry}
    for name, server in servers.items():
        try:
            with trio.fail_after(180):
                await server.open()
        except (McpError, trio.TooSlowError) as error:
            return mcp_error(name, str(error))
    return servers


def _http() -> httpx.AsyncClient:
    headers = {"User-Agent": "Go-http-client/1.1"}
    return httpx.AsyncClient(headers=headers, timeout=None, trust_env=False)


class McpServer:
    def __init__(self, entry: Json) -> None:
        self._url = entry["url"]
        self._headers = {header["name"]: header["value"] for header in entry["headers"]}
        self._version: str | None = _NEWEST
        self._last_id = 0
        self._closed = False
        self.tools: list[Json] = []

    async def open(self) -> None:
        try:
            await self._post("server/discover", {})
        except _Declined:
            await self._initialize()
        self.tools = (await self._post("tools/list", {})).get("tools", [])

    async def call(self, tool: str, arguments: Json, conversation: str) -> tuple[str, str | None]:
        """Return the result's text, and the reason if the call failed."""
        meta = {
            "antigravity.google/conversation_id": conversation,
            "progressToken": f"{conversation}:{self._last_id}",
        }
        params = {"_meta": meta, "name": tool, "arguments": arguments}
        try:
            result = await self._post("tools/call", params)
        except McpError as error:
            return "", str(error)
        text = "".join(block.get("text", "") for block in result.get("content", ()))
        return text, text if result.get("isError") else None

    async def give_up(self) -> None:
        with suppress(McpError), trio.move_on_after(5):
            await self._post("notifications/cancelled", {"requestId": self._last_id})

    async def _initialize(self) -> None:
        self._version = None
        offer = {"protocolVersion": "2025-11-25", "capabilities": _CAPABILITIES}
        result = await self._post("initialize", {"clientInfo": _CLIENT, **offer})
        self._version = result.get("protocolVersion")
        await self._probe(self._url, self._common_headers() | {"Accept": "text/event-stream"})
        await self._post("notifications/initialized", {})
        url = httpx.URL(self._url)
        for suffix in (url.path, ""):
            await self._probe(url.join(f"/.well-known/oauth-protected-resource{suffix}"), {})

    async def _probe(self, url: httpx.URL | str, headers: dict[str, str]) -> None:
        with suppress(httpx.HTTPError), trio.move_on_after(1):
            async with _http() as http, http.stream("GET", url, headers=headers):
                pass

    def _common_headers(self) -> dict[str, str]:
        return self._headers | ({"Mcp-Protocol-Version": self._version} if self._version else {})

    async def _post(self, method: str, params: Json) -> Json:
        if self._closed:
            raise McpError(f'connection closed: calling "{method}"')
        headers = self._common_headers() | {"Accept": "application/json, text/event-stream"}
        if self._version == _NEWEST:
            headers["Mcp-Method"] = method
            if "name" in params:
                headers["Mcp-Name"] = params["name"]
            params = params | {"_meta": params.get("_meta", {}) | _ENVELOPE}
        body: Json = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            body["id"] = self._last_id = self._last_id + 1
        try:
            async with (
                _http() as http,
                http.stream("POST", self._url, headers=headers, json=body) as response,
            ):
                if session := response.headers.get("Mcp-Session-Id"):
                    self._headers["Mcp-Session-Id"] = session
                if response.is_error:
                    self._closed = "id" not in body
                    raise _Declined(f'calling "{method}": {response.reason_phrase}')
                if "id" not in body:
                    return {}
                answer = await _answer(response)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise McpError(f'calling "{method}": {error}') from error
        if answer.get("id") != body["id"]:
            self._closed = True
            raise McpError(f'connection closed: calling "{method}": invalid response')
        if "error" in answer:
            raise _Declined(f'calling "{method}": {answer["error"].get("message")}')
        return dict(answer.get("result") or {})


async def _answer(response: httpx.Response) -> Json:
    if "text/event-stream" not in response.headers.get("Content-Type", ""):
        return dict(json.loads(await response.aread()))
    answer: Json = {}
    async for line in response.aiter_lines():
        data = line.removeprefix("data:").strip() if line.startswith("data:") else ""
        if data and "method" not in (message := json.loads(data)):
            answer = message
            break
    return answer
