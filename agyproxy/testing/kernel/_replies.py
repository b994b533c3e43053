"""The model's replies: their text, their rows and their token counts."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

import trio

from ._pipes import Json
from ._prompt import Prompt
from ._steps import Kind, Source, Status, Stop

if TYPE_CHECKING:
    from ._prompt_run import PromptRun


class Replies:
    def __init__(self, run: PromptRun, prompt: Prompt, parent: str | None = None) -> None:
        self.prompt = prompt
        self._run = run
        self._session = run.session
        self._process = run.session.process
        self._parent = parent
        self._trajectory = uuid.uuid4().hex if parent else prompt.session_id
        self._reply: Json | None = None
        self._usage_due = False
        self._subagent_steps = 0

    @property
    def text(self) -> str:
        """The prompt's text."""
        return self.prompt.text

    async def say(self, *chunks: str, delay: float = 0) -> None:
        """Send each chunk as reply text, `delay` seconds after the one before."""
        await self._stream("text", "agent_message_chunk", chunks, delay)

    async def think(self, *chunks: str, delay: float = 0) -> None:
        await self._stream("thought", "agent_thought_chunk", chunks, delay)

    async def _stream(self, field: str, kind: str, chunks: tuple[str, ...], delay: float) -> None:
        for batch in [(chunk,) for chunk in chunks] if delay else [chunks]:
            await trio.sleep(delay)
            step = self._open_reply()
            step["reply"][field] += (delta := "".join(batch))
            self._save(step)
            if not self._parent or self._session.profile.subagent_text:
                for chunk in batch:
                    self._session.chunk(chunk, kind)
            name = "text" if field == "text" else "thinking"
            fields = {name: step["reply"][field], f"{name}Delta": delta}
            self._log_step(step, "STATE_ACTIVE", "TARGET_USER", fields)
            await self._process.pipes.drain()

    def _open_reply(self) -> Json:
        if self._reply is None:
            self._reply = self._begin(
                Kind.REPLY, Status.GENERATING, reply={"text": "", "thought": ""}
            )
        return self._reply

    def _end_reply(self, call: Json | None = None) -> None:
        """Finish one call of the model. Its `usage_update` follows with `_report_usage`."""
        session, step = self._session, self._open_reply()
        self._reply = None
        reply = step["reply"]
        reply |= {"copy": reply["text"], "stop": Stop.NORMAL, "calls": [call] if call else []}
        thinking = -(-len(reply["thought"]) // 4)
        spoken = len(reply["text"] + (call["arguments"] if call else "")) // 4 + 1
        usage = {
            "input": session.context_tokens - session.cached_tokens,
            "cached": session.cached_tokens,
            "output": thinking + spoken,
            "thinking": thinking,
            "reply": spoken,
        }
        model = {"name": self.prompt.model, "max_tokens": 1_000_000, "max_output": 65_535}
        step["metadata"] |= {"usage": usage, "model": model}
        self._finish(step, Status.DONE)
        if reply["text"]:
            self._log_step(step, "STATE_DONE", "TARGET_USER", {"text": reply["text"]})
        if not self._parent:
            session.count(usage)
            session.conversation.model_called(usage)
            self._run.usage.update(usage)
            self._usage_due = True

    def _report_usage(self) -> None:
        if self._usage_due:
            self._usage_due = False
            self._session.announce_usage()

    def _pause(self) -> None:
        if self._reply:
            self._end_reply()
        self._report_usage()

    def _begin(self, kind: Kind, status: Status, **fields: Json) -> Json:
        if self._parent:
            self._subagent_steps += 1
            return {"idx": self._subagent_steps, "metadata": {}, **fields}
        step = self._session.new_step(kind, status, Source.MODEL, fields)
        self._run.open_steps[step["idx"]] = step
        return step

    def _save(self, step: Json) -> None:
        if not self._parent:  # A subagent has no database.
            self._session.conversation.write(step)

    def _finish(self, step: Json, status: Status) -> None:
        step["status"] = status
        self._save(step)
        if not self._parent:
            del self._run.open_steps[step["idx"]]

    def _log_step(self, step: Json, state: str, target: str, fields: Json) -> None:
        about = {"stepIndex": step["idx"], "state": state, "source": "SOURCE_MODEL"}
        self._log("stepUpdate", {"cascadeId": self._session.id, **about, "target": target} | fields)

    def _log(self, kind: str, fields: Json) -> None:
        parent = {"parentTrajectoryId": self._parent} if self._parent else {}
        self._process.log.event(kind, {"trajectoryId": self._trajectory, **parent, **fields})
