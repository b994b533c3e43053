"""The kernel's MCP sessions with one server, which go on when the server forgets them.

The kernel takes a refused session for the end of the connection, and fails every later call.
"""

import contextlib

import attrs
import trio

from antigravity_fix_mcp.messages import (
    SESSION_HEADER,
    VERSION_HEADER,
    Answer,
    EventReader,
    Post,
    ServerError,
)
from antigravity_fix_mcp.upstream import PassOn, Upstream

#: The protocol says 404. Many servers say 400.
_UNKNOWN_SESSION = (400, 404)


@attrs.define(eq=False)
class _Session:
    opened_by: Post
    #: What the server calls it now.
    id: bytes
    renewing: trio.Lock = attrs.Factory(trio.Lock)
    renewed: trio.Event = attrs.Factory(trio.Event)

    def named_in(self, post: Post) -> Post:
        return attrs.evolve(post, headers={**post.headers, SESSION_HEADER: self.id})


class Link:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        #: By the id that the kernel knows.
        self._sessions: dict[bytes | None, _Session] = {}

    def current(self, post: Post) -> Post:
        """The kernel's message, under the id that its session has now."""
        session = self._session(post)
        return session.named_in(post) if session else post

    def _session(self, post: Post) -> _Session | None:
        return self._sessions.get(post.headers.get(SESSION_HEADER))

    async def notify(self, post: Post) -> Answer:
        answer = await self._upstream.notify(self.current(post))
        # The next request renews a session that we know.
        forgotten = self._session(post) and answer.status in _UNKNOWN_SESSION
        return Answer(b"", 202, ()) if forgotten else answer

    async def ask(self, post: Post, pass_on: PassOn | None = None) -> Answer:
        """A request is sent again only if it was refused for its session, and so did not run."""
        session, sent = self._session(post), self.current(post)
        answer = await self._upstream.ask(sent, pass_on)
        if session is None:
            if post.method == "initialize" and (id := answer.session_id):
                self._sessions[id] = _Session(post, id)
            return answer
        if answer.status in _UNKNOWN_SESSION and await self._renew(session, sent):
            answer = await self._upstream.ask(self.current(post), pass_on)
        if answer.status == 404:
            return Answer.error(post, "The MCP server answered with HTTP 404.")
        return answer.without_session()

    async def _renew(self, session: _Session, refused: Post) -> bool:
        """Whether the server had forgotten the session of that request, and has a new one."""
        headers = {k: v for k, v in session.opened_by.headers.items() if k != b"mcp-method"}
        headers |= {k: v for k, v in refused.headers.items() if k == VERSION_HEADER}
        blank = Post(b'{"jsonrpc": "2.0"}', headers)
        async with session.renewing:
            if refused.headers[SESSION_HEADER] != session.id:
                return True
            # The refusal may be about that one request, and a session has state worth keeping.
            check = session.named_in(blank.changed(id="agyproxy", method="tools/list"))
            if (await self._upstream.ask(check)).status not in _UNKNOWN_SESSION:
                return False
            if (id := (await self._upstream.ask(session.opened_by)).session_id) is None:
                return False
            ready = blank.changed(method="notifications/initialized")
            await self._upstream.notify(attrs.evolve(session, id=id).named_in(ready))
            session.id = id
            session.renewed.set()
            session.renewed = trio.Event()
            return True

    async def keep_listening(self, post: Post, events: EventReader, pass_on: PassOn) -> None:
        """Follow the server's own event stream, once it has ended, until cancelled.

        The kernel's end stays open: a failed attempt of its own would cost it the connection.
        """
        session = self._session(post)
        while True:
            renewed = session.renewed if session else trio.Event()
            with contextlib.suppress(ServerError):
                await self._upstream.resume(self.current(post), events, pass_on)
            await renewed.wait()
            events = EventReader()
