"""The demo, and just enough of `agy acp` for it: every prompt runs one command."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import trio

from agyproxy import Launch
from agyproxy.testing import Scenario, ScriptedAgent, Simulation
from antigravity_fix_agy_cli import FLAG

_MODES = ("default", "accept-edits", "plan")


class SimulatedCli(ScriptedAgent):
    """A prompt of "wait" runs until it is cancelled, or the test ends it."""

    def __init__(self, version: str = "1.5.13") -> None:
        super().__init__("Antigravity ACP Server")
        self.flagged = False
        #: For each request: its method, its session, and whether its process had the flag.
        self.served: list[tuple[str, str | None, bool]] = []
        self._modes: dict[str, str] = {}
        self._running: dict[str, dict[str, Any]] = {}
        self._asked: dict[object, dict[str, Any]] = {}
        self._numbers = itertools.count(1)
        self.results["initialize"]["agentInfo"]["version"] = version
        self.results |= dict.fromkeys(("session/new", "session/load", "session/resume"), self._open)
        self.results["session/set_config_option"] = self._set_option
        self.results["session/set_mode"] = self._set_mode

    async def serve(
        self,
        stdio: trio.abc.Stream,
        stderr: trio.abc.SendStream,
        *,
        argv: Sequence[str],
        env: Mapping[str, str],
    ) -> int:
        self.flagged, self._modes, self._running, self._asked = FLAG in argv, {}, {}, {}
        return await super().serve(stdio, stderr, argv=argv, env=env)

    def _options(self, id: str) -> list[dict[str, Any]]:
        choices = [{"value": mode, "name": mode} for mode in _MODES]
        option = {"id": "mode", "name": "Mode", "category": "mode", "type": "select"}
        return [option | {"currentValue": self._modes[id], "options": choices}]

    def _open(self, params: dict[str, Any]) -> dict[str, Any]:
        id = params.get("sessionId") or f"s{next(self._numbers)}"
        modes = {
            "currentModeId": self._modes.setdefault(id, "default"),
            "availableModes": [{"id": mode, "name": mode} for mode in _MODES],
        }
        return {"sessionId": id, "modes": modes, "configOptions": self._options(id)}

    def _set_mode(self, params: dict[str, Any]) -> dict[str, Any]:
        self._modes[params["sessionId"]] = params["modeId"]
        return {}

    def _set_option(self, params: dict[str, Any]) -> dict[str, Any]:
        self._modes[params["sessionId"]] = params["value"]
        return {"configOptions": self._options(params["sessionId"])}

    def _arrived(self, frame: dict[str, Any]) -> None:
        method, params = frame.get("method"), frame.get("params") or {}
        id = params.get("sessionId", "")
        if method and "id" in frame:
            self.served.append((method, id or None, self.flagged))
        if params.get("modeId", params.get("value", "default")) not in _MODES:
            self.refuse(frame, "Unknown mode", -32602)
        elif method == "session/prompt" and params["prompt"][0]["text"] == "wait":
            self._running[id] = frame
        elif method == "session/prompt":
            self.update("tool_call", id, toolCallId="t1", title="make", status="in_progress")
            if self.flagged:
                self._finish(frame, allowed=True)
            else:
                self._asked[self.ask_permission("t1", id)] = frame
        elif method == "session/cancel" and id in self._running:
            self.end_turn(self._running.pop(id), "cancelled")
        elif not method and frame["id"] in self._asked:
            outcome = frame.get("result", {}).get("outcome", {})
            self._finish(self._asked.pop(frame["id"]), outcome.get("optionId") == "allow")
        else:
            super()._arrived(frame)

    def _finish(self, prompt: dict[str, Any], allowed: bool) -> None:
        status = "completed" if allowed else "failed"
        self.update(
            "tool_call_update", prompt["params"]["sessionId"], toolCallId="t1", status=status
        )
        self.end_turn(prompt)


async def play(editor: Simulation) -> list[str]:
    trusted, careful = editor.session_id, await editor.new_session()
    await editor.set_mode("default", careful)
    lines = []
    for label, session in (("left to approve all", trusted), ("set to ask first", careful)):
        before = len(editor.messages("session/request_permission"))
        await editor.prompt("Build it.", session)
        asked = len(editor.messages("session/request_permission")) > before
        lines.append(
            f"session {label}: `make` {'waits for permission' if asked else 'runs unasked'}"
        )
    return lines


scenario = Scenario(
    "`agy acp` approves everything by a flag, so a session that should ask first doesn't.",
    play,
    kernel=lambda folder: SimulatedCli(),
    launch=lambda folder: Launch(("agy", "acp", FLAG)),
)
