"""A thin ACP agent over Google's SDK. It runs in an engine's environment and repairs nothing."""

import argparse
import asyncio
import json
import logging
import os
import uuid
from pathlib import Path

from replay import replay
from saved import Saved
from session import Session
from wire import RpcError, Wire

MODES = {"default": "Default", "auto_edit": "Auto Edit", "yolo": "YOLO"}


class Kernel:
    def __init__(self, options):
        self.options = options
        self.sessions = {}
        self.client_fs = {}
        home = Path(os.environ.get("GEMINI_HOME") or Path.home() / ".gemini")
        self.folder = home / "antigravity-acp/conversations"
        self.wire = Wire(
            {
                "initialize": self.initialize,
                "authenticate": self.authenticate,
                "session/new": self.new,
                "session/load": self.load,
                "session/resume": self.resume,
                "session/list": self.list,
                "session/set_mode": self.set_mode,
                "session/prompt": lambda params: self.session(params).prompt(params["prompt"]),
                "session/cancel": lambda params: self.session(params).cancel(),
            }
        )

    async def run(self):
        await self.wire.serve()
        await asyncio.gather(*(session.stop() for session in self.sessions.values()))

    async def initialize(self, params):
        self.client_fs = params.get("clientCapabilities", {}).get("fs", {})
        return {
            "protocolVersion": params["protocolVersion"],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": True, "sse": True},
                "sessionCapabilities": {"list": {}, "resume": {}},
                "_meta": {"antigravity": {"systemPrompt": {"append": True}}},
            },
            "authMethods": [{"id": "gemini-api-key", "name": "Gemini API key"}],
            "agentInfo": {
                "name": "antigravity-acp",
                "title": "Google Antigravity",
                "version": "1.2.1" if self.options.no_usage else "1.5.0",
            },
        }

    async def authenticate(self, params):
        return {}

    async def new(self, params):
        session_id = str(uuid.uuid4())
        self.folder.mkdir(parents=True, exist_ok=True)
        session = await self.start(session_id, params)
        session.report_context(0)
        return {"sessionId": session_id, **self.describe(session)}

    async def resume(self, params):
        if not (self.folder / f"{params['sessionId']}.db").exists():
            raise RpcError(-32002, "Session not found in the current GEMINI_HOME")
        return self.describe(await self.start(params["sessionId"], params))

    async def load(self, params):
        result = await self.resume(params)
        for update in replay(self.folder / f"{params['sessionId']}.db"):
            self.session(params).update(update)
        return result

    async def list(self, params):
        return {
            "sessions": [
                {"sessionId": path.stem, "cwd": cwd, "title": f"Session {path.stem[:8]}"}
                for path in sorted(self.folder.glob("*.meta"))
                if (cwd := json.loads(path.read_text())["cwd"]) and params.get("cwd") in (None, cwd)
            ]
        }

    async def set_mode(self, params):
        if params["modeId"] not in MODES:
            raise RpcError(-32602, f"Unknown mode id: {params['modeId']}")
        saved = self.session(params).saved
        saved.mode = params["modeId"]
        saved.write()
        return {}

    async def start(self, session_id, params):
        if old := self.sessions.pop(session_id, None):
            await old.stop()
        saved = Saved(self.folder / f"{session_id}.meta", params, self.options.mode)
        session = Session(self.wire, self.options, session_id, saved, self.client_fs)
        await session.start(self.folder, params)
        self.sessions[session_id] = session
        session.update({"sessionUpdate": "available_commands_update", "availableCommands": []})
        return session

    def describe(self, session):
        modes = [{"id": mode, "name": name} for mode, name in MODES.items()]
        return {"modes": {"currentModeId": session.saved.mode, "availableModes": modes}}

    def session(self, params):
        if params["sessionId"] not in self.sessions:
            raise LookupError(f"Session not found: {params['sessionId']}")
        return self.sessions[params["sessionId"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--mode", choices=MODES, default="default")
    parser.add_argument("--compact-at", type=int)
    parser.add_argument("--no-usage", action="store_true")
    parser.add_argument("--no-rebuild", action="store_true")
    parser.add_argument("--error-log", choices=["before", "after", "absent"], default="before")
    parser.add_argument("--debug", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(
        level=logging.DEBUG if options.debug else logging.INFO,
        format="%(levelname).1s%(asctime)s.%(msecs)03d000 %(thread)d %(filename)s:%(lineno)d] "
        "%(message)s",
        datefmt="%m%d %H:%M:%S",
        force=True,
    )
    if not options.debug:  # SDK 0.1.16 logs these at INFO, but today's kernels have none.
        logging.root.addFilter(lambda record: not str(record.msg).startswith("RAW WS MSG"))
    logging.getLogger("websockets").setLevel(logging.INFO)
    asyncio.run(Kernel(options).run())


main()
