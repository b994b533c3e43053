"""Agreeing on a protocol version with a server that may be older than the kernel."""

import contextlib

import trio

from agyproxy import dig
from agyproxy.bus import METHOD_NOT_FOUND, open_background
from antigravity_fix_mcp.link import Link
from antigravity_fix_mcp.messages import SESSION_HEADER, VERSION_HEADER, Answer, Post, ServerError

_OLDER_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
#: Some servers never answer a method that they don't know. Others are only slow.
_SECONDS_TO_DISCOVER = 10


class Handshake:
    """The kernel's own offer always goes first, so a current server is never downgraded."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._agreed: str | None = None
        #: The answer to an `initialize` that was sent ahead of the kernel's.
        self._opened: Answer | None = None

    def adapt(self, post: Post) -> Post:
        """Older kernels name their own version on each request, whatever was agreed."""
        return post.with_header(VERSION_HEADER, self._agreed) if self._agreed else post

    async def discover(self, post: Post) -> Answer:
        """The server's answer, or else the one refusal after which the kernel tries again."""
        self._agreed = self._opened = None
        async with open_background() as nursery:
            nursery.start_soon(self._try_older, post, nursery.cancel_scope)
            with contextlib.suppress(ServerError):
                answer = await self._link.ask(post)
                understood = "supportedVersions" in (answer.result or {})
                if understood or answer.wants_sign_in:
                    return answer
        return Answer.error(post, "Method not found", METHOD_NOT_FOUND)

    async def _try_older(self, discover: Post, waiting: trio.CancelScope) -> None:
        """End the wait for a silent server, but only if it proves to know `initialize`."""
        await trio.sleep(_SECONDS_TO_DISCOVER)
        meta, prefix = discover.params.get("_meta"), "io.modelcontextprotocol/client"
        params = {
            "protocolVersion": _OLDER_VERSIONS[0],
            "capabilities": dig(meta, f"{prefix}Capabilities") or {},
            "clientInfo": dig(meta, f"{prefix}Info") or {"name": "agyproxy", "version": "1"},
        }
        headers = {k: v for k, v in discover.headers.items() if not k.startswith(b"mcp-")}
        post = Post(discover.body, headers).changed(
            id="agyproxy", method="initialize", params=params
        )
        with contextlib.suppress(ServerError):
            answer = await self.initialize(post)
            if answer.result is not None:
                self._opened = answer
                waiting.cancel()

    async def initialize(self, post: Post) -> Answer:
        opened, self._opened = self._opened, None
        if opened:  # Some servers allow only one session.
            return opened.changed(id=post.id)
        first = await self._offer(post)
        offered = str(post.params.get("protocolVersion"))
        if first.result is None and first.status in (200, 400):
            for version in (each for each in _OLDER_VERSIONS if each < offered):
                older = post.changed(params={**post.params, "protocolVersion": version})
                answer = await self._offer(older.with_header(VERSION_HEADER, version))
                if answer.result is not None:
                    return answer
        return first

    async def _offer(self, post: Post) -> Answer:
        answer = await self._link.ask(post)
        version = (answer.result or {}).get("protocolVersion")
        self._agreed = version if isinstance(version, str) else None
        return answer

    async def notify(self, post: Post) -> Answer:
        """The kernel ends its MCP session if a notification is refused, so few refusals pass."""
        try:
            answer = await self._link.notify(post)
        except ServerError:
            return Answer(b"", 202, ())
        session_is_gone = answer.status == 404 and SESSION_HEADER in post.headers
        return answer if answer.wants_sign_in or session_is_gone else Answer(b"", 202, ())
