"""The browser sign-in. No account is involved and no token exists."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlencode

import trio

from ._rpc import RequestError

if TYPE_CHECKING:
    from ._process import Process


async def sign_in(process: Process) -> None:
    """Print the link, and block until the browser comes back or five minutes have passed."""
    state = uuid.uuid4().hex
    process.browser, outcomes = trio.open_memory_channel[bool](1)
    reason = "Timed out waiting for the authentication flow to complete."
    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = 300
        address = "http://127.0.0.1:49152"
        if process.kernel.loopback:
            address = await _listen(nursery, process, state)
        query = {"response_type": "code", "client_id": "simulated", "state": state}
        link = urlencode(query | {"redirect_uri": f"{address}/"})
        line = (
            "Open the following link to authenticate the ACP server: "
            f"https://accounts.google.com/o/oauth2/v2/auth?{link}\n"
        )
        on_stdout = process.kernel.release.link_stream == "stdout"
        (process.pipes.stdout if on_stdout else process.pipes.stderr).write(line.encode())
        reason = "" if await outcomes.receive() else "The authentication flow was not completed."
        nursery.cancel_scope.cancel()
    process.browser = None
    if reason:
        raise RequestError(-32000, f"Onboarding failed: {reason}", {"reason": "onboarding_failed"})


async def _listen(nursery: trio.Nursery, process: Process, state: str) -> str:
    """The first request ends the attempt, even a stray one."""
    from hypercorn.config import Config
    from hypercorn.trio import serve

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await send({"type": "lifespan.startup.complete"})
            await trio.sleep_forever()
        elif scope["type"] == "http":
            query = parse_qs(scope["query_string"].decode("latin-1"))
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": b"You may close this window."})
            process.browser_returned("code" in query and query.get("state") == [state])

    config = Config()
    config.bind, config.errorlog = ["127.0.0.1:0"], None
    addresses: Any = await nursery.start(serve, app, config)
    return str(addresses[0])
