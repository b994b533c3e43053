"""One process's turns: waiting for a seat, holding it, and giving it back."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

import attrs
import trio

from agyproxy import (
    ErrorKind,
    Forward,
    Prompt,
    PromptResult,
    RpcError,
    Session,
    UserError,
)
from agyproxy.antigravity import Failure, KernelReader, is_kernel, phrases
from antigravity_fix_admission import ledger
from antigravity_fix_admission.private_ledger import PrivateLedger
from antigravity_fix_admission.queue import Limits, Queue, Ticket, Wait

if TYPE_CHECKING:
    from antigravity_fix_admission import Admission

_SECONDS_TO_JOIN = 30
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BEFORE_A_NOTICE = 1
_SECONDS_BETWEEN_NOTICES = 10
#: How long a seat waits for an agent that goes on after the editor was answered.
_SECONDS_TO_SETTLE = 60


@attrs.define(eq=False, repr=False)
class _Seat:
    """A session has at most one. Prompts that overlap share it."""

    ticket: Ticket | None = None
    prompts: int = 0
    taking: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    heard: bool = False


class Seats:
    """No prompt is forwarded without a seat, and each seat is given back however its turn ends."""

    def __init__(self, fix: "Admission", store: ledger.Ledger | PrivateLedger, agent: str) -> None:
        self.keep_open = store.keep_open
        self._fix = fix
        self._ledger = store
        self._agent = agent
        self._limits = Limits(fix.options.seats, fix.options.starts, fix.options.start_interval)
        # What we know of our own turns is the truth. Each edit brings the ledger in line with it.
        self._tickets: dict[str, Ticket] = {}
        self._cooling: dict[str, float] = {}
        self._changed = trio.Event()

    @classmethod
    async def open(cls, fix: "Admission") -> Self:
        agent = os.environ.get("PASEO_AGENT_ID")
        if agent and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,255}", agent):
            raise UserError("PASEO_AGENT_ID may hold up to 256 letters, digits and '._:-' only.")
        store = PrivateLedger() if fix.view.replaying else await _join(fix.options.state_dir)
        self = cls(fix, store, agent or store.owner)
        fix.start_soon(self._publish_changes)
        return self

    async def run_turn(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        view, session = self._fix.view, self._fix.session(request)
        if view.protocol_version != 1:
            raise RpcError("The admission queue works with ACP version 1 only.")
        advertised = [command.name for command in session.commands]
        if is_kernel(view.agent) and request.command in phrases.LOCAL_COMMANDS & {*advertised}:
            return await forward(request)  # The kernel answers these without the model.
        seat = session.state(_Seat)
        seat.prompts += 1
        try:
            with self._fix.turn.until_cancelled() as waiting:
                async with seat.taking:
                    seat.ticket = seat.ticket or await self._take_a_seat(session, seat)
            if waiting.cancelled_caught:
                return PromptResult(stop_reason="cancelled")
            return await self._run_seated(request, forward, session)
        finally:
            seat.prompts -= 1
            if seat.ticket and session.busy:
                self._fix.start_soon(self._leave_when_settled, session)
            else:
                self._leave(seat)

    async def _take_a_seat(self, session: Session, seat: _Seat) -> Ticket:
        id, timeout = secrets.token_hex(8), self._fix.options.queue_timeout
        ticket = self._tickets[id] = Ticket(id, self._ledger.owner, self._agent, "", self._limits)
        seat.heard, seated = False, False
        try:
            with trio.move_on_after(timeout):
                await self._wait_in_line(ticket, session)
                seated = True
                return ticket
        except (OSError, UserError) as error:
            message = f"The admission queue is out of order, so the prompt was not sent: {error}"
            raise RpcError(message, data={"kind": ErrorKind.QUEUE_BROKEN}) from None
        finally:
            if not seated:
                self._give_back(ticket)
        message = f"The prompt waited {timeout:g} s for a seat, and was not sent. Try again."
        raise RpcError(message, data={"kind": ErrorKind.QUEUE_TIMEOUT})

    async def _wait_in_line(self, ticket: Ticket, session: Session) -> None:
        told: Wait | None = None
        quiet_until = trio.current_time() + _SECONDS_BEFORE_A_NOTICE
        while True:
            # The user may choose another model while waiting.
            ticket.model = session.model or ""
            wait = await self._edit(lambda queue: queue.try_seat(ticket, self._ledger.now()))
            if wait is None:
                return
            if wait != told and trio.current_time() >= quiet_until:
                text = f"Waiting, because {wait.reason}. You are number {wait.place} in the queue."
                self._fix.tell(session.id, text)
                told, quiet_until = wait, trio.current_time() + _SECONDS_BETWEEN_NOTICES
            await trio.sleep(_SECONDS_BETWEEN_LOOKS * min(wait.place, 5))

    async def _run_seated(
        self, request: Prompt, forward: Forward[Prompt, PromptResult], session: Session
    ) -> PromptResult:
        turn, model = self._fix.turn, session.model or ""
        try:
            return await forward(request)
        except RpcError as error:
            kind = error.detail("kind") or Failure.of(f"{error} {error.data}").kind
            if kind == ErrorKind.CAPACITY:
                self._cool(model)
            raise
        finally:
            # Without the `errors` fix, the kernel's failure is a successful answer.
            failures = (attempt.state(KernelReader).failure for attempt in turn.attempts)
            if any(failure and failure.kind is ErrorKind.CAPACITY for failure in failures):
                self._cool(model)

    def end_start(self, session: Session) -> None:
        """The session's turn has given output, so it no longer counts as starting."""
        seat = session.state(_Seat)
        if seat.ticket and not seat.heard:
            seat.heard, seat.ticket.starting_until = True, 0
            self._changed.set()

    def _cool(self, model: str) -> None:
        self._cooling[model] = self._ledger.now() + self._fix.options.cooldown
        self._changed.set()

    async def _leave_when_settled(self, session: Session) -> None:
        with self._fix.clock.move_on_after(_SECONDS_TO_SETTLE):
            await session.settled()
        self._leave(session.state(_Seat))

    def _leave(self, seat: _Seat) -> None:
        if seat.ticket and not seat.prompts:
            self._give_back(seat.ticket)
            seat.ticket = None

    def _give_back(self, ticket: Ticket) -> None:
        del self._tickets[ticket.id]
        self._changed.set()

    async def _edit(self, change: Callable[[Queue], Wait | None]) -> Wait | None:
        async with self._ledger.editing() as queue:
            theirs = {t.id for t in queue.tickets if t.owner != self._ledger.owner}
            merged = {ticket.id: ticket for ticket in queue.tickets} | self._tickets
            queue.tickets = [t for id, t in merged.items() if id in theirs or id in self._tickets]
            for model, until in self._cooling.items():
                if until > self._ledger.now():
                    queue.cool(model, until)
            return change(queue)

    async def _publish_changes(self) -> None:
        with contextlib.closing(self._ledger):
            while True:
                await self._changed.wait()
                self._changed = trio.Event()
                try:
                    await self._edit(lambda queue: None)
                except (OSError, UserError):
                    # The next prompt reports it. Until then, others may be waiting for our seat.
                    await trio.sleep(1)
                    self._changed.set()


async def _join(state_dir: Path | None) -> ledger.Ledger:
    try:
        store = ledger.Ledger(ledger.safe_folder(state_dir))
        with trio.fail_after(_SECONDS_TO_JOIN):
            await store.join()
    except OSError as error:
        raise UserError(f"The state folder can't be used: {error}") from None
    except trio.TooSlowError:
        raise UserError("Another process keeps the state folder locked.") from None
    return store
