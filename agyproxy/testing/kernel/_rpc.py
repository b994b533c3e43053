"""JSON-RPC requests in both directions."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ._pipes import Json, Pipes


class RequestError(Exception):
    """A JSON-RPC error to answer with."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        self.error: Json = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data


def internal_error(details: str) -> RequestError:
    return RequestError(-32603, "Internal error", {"details": details})


def invalid_params(field: str) -> RequestError:
    return RequestError(
        -32602, "Invalid params", {"errors": [{"loc": [field], "msg": "Invalid input"}]}
    )


class Request:
    """A request from the client."""

    def __init__(self, pipes: Pipes, frame: Json) -> None:
        self._pipes = pipes
        self._id = frame["id"]
        self.method: str = str(frame["method"])
        self.params: Json = frame["params"] if isinstance(frame.get("params"), dict) else {}

    def require(self, **fields: type) -> None:
        for name, kind in fields.items():
            if not isinstance(self.params.get(name), kind):
                raise invalid_params(name)

    def answer(self, result: Json) -> None:
        self._pipes.send({"id": self._id, "result": result})

    def refuse(self, error: Json) -> None:
        self._pipes.send({"id": self._id, "error": error})


class Client:
    """The other end, as the kernel calls it."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._ids = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Json]] = {}
        self.capabilities: Json = {}

    async def request(self, method: str, params: Json) -> Json:
        """Return the result, which is empty if the client answered with an error."""
        with self.asking(method, params) as answers:
            result = (await answers.receive()).get("result")
        return result if isinstance(result, dict) else {}

    @contextmanager
    def asking(self, method: str, params: Json) -> Iterator[trio.MemoryReceiveChannel[Json]]:
        """Send a request at once. The channel gives its whole answer."""
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[Json](1)
        self._pipes.send({"id": number, "method": method, "params": params})
        try:
            yield answers
        finally:
            self._waiting.pop(number, None)

    def offers_fs(self, capability: str) -> bool:
        return bool((self.capabilities.get("fs") or {}).get(capability))

    def answered(self, frame: Json) -> None:
        if isinstance(frame.get("id"), int) and frame["id"] in self._waiting:
            self._waiting.pop(frame["id"]).send_nowait(frame)
