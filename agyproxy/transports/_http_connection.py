"""Hypercorn's HTTP on one accepted socket."""

import logging
from typing import Any

import hypercorn
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        # Hypercorn would keep the socket of a client that has left until its idle time is up.
        await self.context.terminated.set()


async def speak_http(app: Any, config: hypercorn.Config, stream: trio.SocketStream) -> None:
    try:
        await _Connection(ASGIWrapper(app), config, WorkerContext(None), {}, stream).run()  # type: ignore[arg-type]
    except Exception as error:
        # One client's nonsense must not end the server. The text might quote a header.
        logging.getLogger("agyproxy.http").debug("Dropped a socket after %s.", type(error).__name__)
