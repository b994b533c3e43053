"""Slash commands that middleware offers. `command_list` lists them and picks the one to run."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.parts import AvailableCommand
from agyproxy.acp.requests import Prompt
from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.acp.view import Session
from agyproxy.bus import MiddlewareError, RpcError
from agyproxy.errors import UserError

if TYPE_CHECKING:
    from agyproxy.acp.command_list import CommandList

_Method = TypeVar("_Method", bound=Callable[[Any, Prompt, str], Awaitable[str | Prompt]])


class CommandReply(AgentMessageChunk):
    """The text that a command's method returned. It is whole, and none of the model's."""


class Command(NamedTuple):
    """What `slash_command` declares."""

    listed: AvailableCommand
    method_name: str
    gives_way: bool


def slash_command(
    description: str, *, hint: str | None = None, gives_way: bool = False
) -> Callable[[_Method], _Method]:
    """Make `async def some_name(self, request, argument)` the command `/some-name`.

    It returns the reply as text, or a prompt for the agent to answer. `argument` is the text after
    the command's name, and `hint` is what an editor shows in its place. The command hides others
    of its name, unless it `gives_way` to them.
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
        listed = AvailableCommand(name=name, description=description, input=input)
        vars(method)["command"] = Command(listed, method.__name__, gives_way)
        return method

    return mark


class SlashCommands(Middleware):
    """Middleware with `@slash_command` methods, which exist only while it `applies`.

    A method runs as soon as its command is typed, before any middleware gets the prompt and
    whatever the session is doing. A prompt that it returns passes the whole chain.
    """

    _commands: ClassVar[dict[str, Command]] = {}
    _command_list: "CommandList"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._commands = {
            command.listed.name: command._replace(method_name=name)
            for base in reversed(cls.__mro__)
            for name, method in vars(base).items()
            if isinstance(command := getattr(method, "command", None), Command)
        }
        for listed, name, _ in cls._commands.values():
            if hasattr(SlashCommands, name):
                raise MiddlewareError(
                    f"{cls.__name__}.{name} would hide Middleware.{name}; call it `{name}_`, "
                    f"which is still /{listed.name}"
                )

    @classmethod
    def _has_handlers(cls) -> bool:
        finds = cls.find_commands is not SlashCommands.find_commands
        return super()._has_handlers() or bool(cls._commands) or finds

    async def find_commands(self, session: Session) -> Iterable[AvailableCommand]:
        """More commands to list for this session, asked in the background whenever it is opened.

        The agent's commands hide them. They are only listed: handle `Prompt` to make them work.
        """
        return ()

    async def refresh_commands(self, session: Session) -> None:
        """Run `find_commands` again, and tell the editor if that changes the session's list."""
        await self._command_list.refresh(self, session)

    async def _run_command(self, name: str, request: Prompt) -> str | Prompt:
        method = getattr(self, self._commands[name].method_name)
        try:
            outcome = await method(request, request.text.strip().removeprefix(f"/{name}").strip())
            if not isinstance(outcome, str | Prompt):
                raise MiddlewareError(
                    f"{method.__qualname__} returned a {type(outcome).__name__}; "
                    "return the reply as text, or a Prompt"
                )
            # Encoding now makes a value that isn't JSON this command's fault.
            _ = isinstance(outcome, Prompt) and outcome.frame
        except RpcError:
            raise
        except UserError as error:
            raise RpcError(str(error)) from None
        except Exception as error:
            # The usual bypass would hand the command to the model, which might improvise it.
            self._stage.fault(method.__name__, error)
            raise RpcError(f"/{name} failed. The editor's log has the details.") from None
        return outcome
