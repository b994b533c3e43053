"""Agreeing on a protocol version with a server that may be older than the kernel."""

import trio

from agyproxy.bus import METHOD_NOT_FOUND
from antigravity_fix_mcp.messages import SESSION_HEADER, VERSION_HEADER, Answer, Post, ServerError
from antigravity_fix_mcp.upstream import Upstream

_OLDER_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
#: Some servers never answer a method that they don't know.
_SECONDS_TO_DISCOVER = 10


class Handshake:
    """The kernel's own offer always goes first, so a current server is never downgraded."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._agreed: str | None = None

    def adapt(self, post: Post) -> Post:
        """Older kernels name their own version on each request, whatever was agreed."""
        return post.with_header(VERSION_HEADER, self._agreed) if self._agreed else post

    async def discover(self, post: Post) -> Answer:
        """The server's answer, or else the one refusal after which the kernel tries again."""
        self._agreed = None
        with trio.move_on_after(_SECONDS_TO_DISCOVER):
            try:
                answer = await self._upstream.ask(post)
            except ServerError:
                pass
            else:
                understood = "supportedVersions" in (answer.result or {})
                if understood or answer.wants_sign_in:
                    return answer
        return Answer.error(post, "Method not found", METHOD_NOT_FOUND)

    async def initialize(self, post: Post) -> Answer:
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
        answer = await self._upstream.ask(post)
        version = (answer.result or {}).get("protocolVersion")
        self._agreed = version if isinstance(version, str) else None
        return answer

    async def notify(self, post: Post) -> Answer:
        """The kernel ends its MCP session if a notification is refused, so few refusals pass."""
        try:
            answer = await self._upstream.notify(post)
        except ServerError:
            return Answer(b"", 202, ())
        session_is_gone = answer.status == 404 and SESSION_HEADER in post.headers
        return answer if answer.wants_sign_in or session_is_gone else Answer(b"", 202, ())
