"""JSON-RPC on stdio, on asyncio because Google's SDK is."""

import asyncio
import itertools
import json
import logging
import sys


class RpcError(Exception):
    def __init__(self, code, message, **more):
        super().__init__(message)
        self.error = {"code": code, "message": message, **more}


class Wire:
    def __init__(self, handlers):
        self._handlers = handlers
        self._ids = itertools.count()
        self._asked = {}
        self._tasks = set()

    def send(self, **frame):
        print(json.dumps({"jsonrpc": "2.0", **frame}, separators=(",", ":")), flush=True)

    async def request(self, method, params):
        request_id = next(self._ids)
        answer = self._asked[request_id] = asyncio.get_running_loop().create_future()
        self.send(id=request_id, method=method, params=params)
        frame = await answer
        if "error" in frame:
            raise RpcError(frame["error"]["code"], frame["error"]["message"])
        return frame.get("result") or {}

    async def serve(self):
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            frame = json.loads(line)
            if "method" in frame:
                task = asyncio.create_task(self._handle(frame))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif (answer := self._asked.pop(frame["id"], None)) and not answer.done():
                answer.set_result(frame)

    async def _handle(self, frame):
        try:
            if frame["method"] not in self._handlers:
                raise RpcError(-32601, "Method not found", data={"method": frame["method"]})
            answer = {"result": await self._handlers[frame["method"]](frame.get("params") or {})}
        except RpcError as error:
            answer = {"error": error.error}
        except Exception as error:
            logging.exception("%s failed", frame["method"])
            details = {"details": str(error)}
            answer = {"error": RpcError(-32603, "Internal error", data=details).error}
        if "id" in frame:
            self.send(id=frame["id"], **answer)
