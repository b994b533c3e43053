"""A session's one list of slash commands, merged and obeyed at the editor's end.

Of several commands with one name, the first of these counts:

1. a `@slash_command` method;
2. the agent's command;
3. one from `find_commands`, such as a skill;
4. a method that `gives_way`.

Within each, the middleware that is nearer to the editor wins. Where no active middleware has
commands, this stage changes nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import trio

from agyproxy.acp.commands import CommandReply, SlashCommands
from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.parts import AvailableCommand
from agyproxy.acp.requests import EDITOR, OpenSession, OpenSessionResult, Prompt, PromptResult
from agyproxy.acp.updates import AvailableCommandsUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import Forward, MiddlewareError, RpcError, on

#: How long a command that gives way waits to learn whether something else has its name.
_SECONDS_TO_FIND = 2


@attrs.define(eq=False, repr=False)
class _Listing:
    from_agent: AvailableCommandsUpdate | None = None
    found: dict[SlashCommands, Sequence[AvailableCommand]] = attrs.Factory(dict)
    #: One for each `find_commands` that the last opening started, set when it is over.
    searches: list[trio.Event] = attrs.Factory(list)
    #: Whether the editor has the answer that opened the session. Until then it ignores a list.
    editor_is_ready: bool = False

    @property
    def agents_commands(self) -> Sequence[AvailableCommand]:
        return self.from_agent.available_commands if self.from_agent else ()


class _Candidate(NamedTuple):
    command: AvailableCommand
    #: The middleware whose method it is. None for a command that goes down the chain as typed.
    owner: SlashCommands | None = None
    gives_way: bool = False


class CommandList(CoreStage):
    def __init__(self) -> None:
        self._owners: list[SlashCommands] = []
        self._being_opened = 0

    async def start(self) -> None:
        self._owners = [each for each in self._supervisor.chain if isinstance(each, SlashCommands)]
        for owner in self._owners:
            owner._command_list = self

    def applies(self) -> bool:
        return bool(self._owners)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        if not self._active_owners():
            return await forward(request)
        session_id = request.session_id
        if session_id:
            self.session(session_id).state(_Listing).editor_is_ready = False
        self._being_opened += 1
        try:
            result = await forward(request)
            session_id = request.opened_id(result)
            return result
        finally:
            # Also after a failure, which leaves a session that was open before as it was.
            forward.afterwards(lambda: self._opened(session_id))

    def _opened(self, session_id: str | None) -> None:
        self._being_opened -= 1
        session = self.view.sessions.get(session_id or "")
        if session is None or session.opened_by is None:
            return
        listing = session.state(_Listing)
        listing.editor_is_ready, listing.searches = True, []
        self._send_list(session)
        for owner in self._active_owners():
            if type(owner).find_commands is not SlashCommands.find_commands:
                listing.searches.append(over := trio.Event())
                owner.start_soon(self._search, owner, session, over)
        if seconds := self.view.editor.habits.seconds_to_repeat_commands:
            self.call_later(seconds, lambda: self._send_list(session))

    async def _search(self, owner: SlashCommands, session: Session, over: trio.Event) -> None:
        try:
            await self.refresh(owner, session)
        finally:
            over.set()

    async def refresh(self, owner: SlashCommands, session: Session) -> None:
        found = list(await owner.find_commands(session))
        if not all(isinstance(each, AvailableCommand) for each in found):
            raise MiddlewareError(
                f"{type(owner).__name__}.find_commands must return AvailableCommand objects"
            )
        listing = session.state(_Listing)
        before = self._merged(listing)
        listing.found[owner] = found
        if listing.editor_is_ready and self._merged(listing) != before:
            self._send_list(session, even_if_empty=True)

    @on
    def merge(self, update: AvailableCommandsUpdate) -> AvailableCommandsUpdate | None:
        listing = self.session(update).state(_Listing)
        listing.from_agent = update
        if self._being_opened and not listing.editor_is_ready:
            return None
        return self._as_update(update.session_id, listing)

    def _send_list(self, session: Session, *, even_if_empty: bool = False) -> None:
        listing = session.state(_Listing)
        update = self._as_update(session.id, listing)
        is_open = self.view.sessions.get(session.id) is session
        if is_open and (update.available_commands or listing.from_agent or even_if_empty):
            self.send(update)

    def _as_update(self, session_id: str, listing: _Listing) -> AvailableCommandsUpdate:
        """The merged list. With nothing to add, that is the agent's own message."""
        merged, update = self._merged(listing), listing.from_agent
        if update is None:
            return AvailableCommandsUpdate(session_id=session_id, available_commands=merged)
        if merged == list(update.available_commands):
            return update
        return attrs.evolve(update, available_commands=merged)

    def _merged(self, listing: _Listing) -> list[AvailableCommand]:
        winners = self._winners(listing)
        kept = [each for each in listing.agents_commands if winners[each.name].owner is None]
        names = {each.name for each in kept}
        return kept + [each.command for name, each in winners.items() if name not in names]

    def _winners(self, listing: _Listing) -> dict[str, _Candidate]:
        winners: dict[str, _Candidate] = {}
        for candidate in self._by_priority(listing):
            winners.setdefault(candidate.command.name, candidate)
        return winners

    def _by_priority(self, listing: _Listing) -> Iterator[_Candidate]:
        owners = self._active_owners()
        methods = [
            _Candidate(command.listed, owner, command.gives_way)
            for owner in owners
            for command in owner._commands.values()
        ]
        yield from (each for each in methods if not each.gives_way)
        yield from map(_Candidate, listing.agents_commands)
        for owner in owners:
            yield from map(_Candidate, listing.found.get(owner, ()))
        yield from (each for each in methods if each.gives_way)

    def _active_owners(self) -> list[SlashCommands]:
        return [each for each in self._owners if each._stage.active and not each._stage.broken]

    @on
    async def obey(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if (name := request.command) is None:
            return await forward(request)
        outcome: str | Prompt = request
        with self.turn.until_cancelled() as scope:
            if owner := await self._owner_of(name, self.session(request).state(_Listing)):
                outcome = await self._run(owner, name, request)
        if scope.cancelled_caught:
            return PromptResult(stop_reason="cancelled")
        if isinstance(outcome, str):
            assert owner
            self._reply(owner, outcome)
            return PromptResult(stop_reason="end_turn")
        if outcome.is_follow_up:
            # A follow-up would pass by the queue, though this prompt is the first of its turn.
            outcome = Prompt(session_id=outcome.session_id, prompt=outcome.prompt)
        return await forward(outcome)

    async def _run(self, owner: SlashCommands, name: str, request: Prompt) -> str | Prompt:
        try:
            return await owner._run_command(name, request)
        except RpcError as error:
            # No middleware sees this error, so none can put its words where the editor looks.
            if self.view.editor.habits.shows_only_details and isinstance(error.data, dict | None):
                error.data = {"details": error.message, **(error.data or {})}
            raise

    async def _owner_of(self, name: str, listing: _Listing) -> SlashCommands | None:
        """The middleware whose method this command is. Yields only if a search has yet to end."""
        winner = self._winners(listing).get(name)
        searches = [each for each in listing.searches if not each.is_set()]
        if winner and winner.gives_way and searches:
            with trio.move_on_after(_SECONDS_TO_FIND):
                for search in searches:
                    await search.wait()
            winner = self._winners(listing).get(name)
        return winner.owner if winner else None

    def _reply(self, owner: SlashCommands, text: str) -> None:
        session = self.turn.session
        if session.turn:
            # The editor appends it to whatever the running turn has written so far.
            text = f"\n\n{text}\n\n"
        # From the owner's position, so that middleware on its editor's side sees the reply. The
        # answer doesn't pass that middleware, so what it holds is released here.
        owner.send(CommandReply(session_id=session.id, text=text))
        toward_editor = self._stage.chain.directions[EDITOR]
        toward_editor.release_overtaken(session.id, owner._stage, self._stage)
