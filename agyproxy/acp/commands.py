"""Slash commands that middleware answers, beside the agent's own."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, TypeVar

import attrs

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.parts import AvailableCommand
from agyproxy.acp.requests import OpenSession, OpenSessionResult, Prompt, PromptResult
from agyproxy.acp.updates import AgentMessageChunk, AvailableCommandsUpdate
from agyproxy.bus import Forward, MiddlewareError, RpcError, on
from agyproxy.errors import UserError

_Method = TypeVar("_Method", bound=Callable[[Any, Prompt, str], Awaitable[str | Prompt]])


def slash_command(description: str, *, hint: str | None = None) -> Callable[[_Method], _Method]:
    """Make `async def some_name(self, request, argument)` the command `/some-name`.

    It returns the reply as text, or a prompt for the agent to answer. `argument` is the text after
    the command's name, and `hint` is what an editor shows in its place.
    """
    if not isinstance(description, str):
        name = getattr(description, "__qualname__", "a command")
        raise MiddlewareError(f'{name}: write @slash_command("what it does")')

    def mark(method: _Method) -> _Method:
        is_async = inspect.iscoroutinefunction(method)
        if not is_async or len(inspect.signature(method).parameters) != 3:
            raise MiddlewareError(
                f"{method.__qualname__}: write it as "
                f"`async def {method.__name__}(self, request, argument)`"
            )
        name, input = method.__name__.strip("_").replace("_", "-"), {"hint": hint} if hint else None
        vars(method)["command"] = AvailableCommand(name=name, description=description, input=input)
        return method

    return mark


class SlashCommands(Middleware):
    """Middleware with `@slash_command` methods. One of them hides the agent's of the same name."""

    #: For each command, its method's name and what the editor is told of it.
    _commands: ClassVar[dict[str, tuple[str, AvailableCommand]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._commands = {
            command.name: (name, command)
            for base in reversed(cls.__mro__)
            for name, method in vars(base).items()
            if isinstance(command := getattr(method, "command", None), AvailableCommand)
        }
        for name, command in cls._commands.values():
            if hasattr(SlashCommands, name):
                raise MiddlewareError(
                    f"{cls.__name__}.{name} would hide Middleware.{name}; call it `{name}_`, "
                    f"which is still /{command.name}"
                )

    @on
    async def _advertise(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        session_id = request.opened_id(result)
        # Editors ignore updates for a session whose opening they haven't seen answered.
        forward.afterwards(
            lambda: self.send(
                AvailableCommandsUpdate(
                    session_id=session_id, available_commands=self._merged(session_id)
                )
            )
        )
        return result

    @on
    def _merge(self, update: AvailableCommandsUpdate) -> AvailableCommandsUpdate:
        self.session(update).state(_Others)[self.name] = update.available_commands
        return attrs.evolve(update, available_commands=self._merged(update.session_id))

    def _merged(self, session_id: str) -> list[AvailableCommand]:
        others = self.session(session_id).state(_Others).get(self.name, ())
        ours = [command for _, command in self._commands.values()]
        return [*(each for each in others if each.name not in self._commands), *ours]

    @on
    async def _obey(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if (name := request.command) is None or name not in self._commands:
            return await forward(request)
        with self.turn.until_cancelled() as scope:
            outcome = await self._call(name, request)
        if scope.cancelled_caught:
            return PromptResult(stop_reason="cancelled")
        if isinstance(outcome, Prompt):
            return await forward(outcome)
        self.send(AgentMessageChunk(session_id=request.session_id, text=outcome))
        return PromptResult(stop_reason="end_turn")

    async def _call(self, name: str, request: Prompt) -> str | Prompt:
        method = getattr(self, self._commands[name][0])
        try:
            outcome = await method(request, request.text.strip().removeprefix(f"/{name}").strip())
            if not isinstance(outcome, str | Prompt):
                raise MiddlewareError(
                    f"{method.__qualname__} returned a {type(outcome).__name__}; "
                    "return the reply as text, or a Prompt"
                )
        except RpcError:
            raise
        except UserError as error:
            raise RpcError(str(error)) from None
        except Exception as error:
            # The usual bypass would hand the command to the model, which might improvise it.
            self._stage.fault(method.__name__, error)
            raise RpcError(f"/{name} failed. The editor's log has the details.") from None
        return outcome


class _Others(dict[str, Sequence[AvailableCommand]]):
    """For each middleware, the commands that last came from the agent's side of it."""
