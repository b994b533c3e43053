"""The user's settings, from flags, then the environment, then `config.toml`."""

import functools
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import attrs

from agyproxy import paths
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.recovery import Recovery
from agyproxy.acp.view import Preferences
from agyproxy.bus import loading
from agyproxy.bus.loading import Plugin
from agyproxy.bus.options import Text, build_options, from_environment
from agyproxy.errors import UserError, unknown
from agyproxy.transports.launch import Launch

if TYPE_CHECKING:
    from agyproxy.antigravity.channels.engine.options import Options as EngineOptions
    from agyproxy.recording import RecordingFile

ENTRY_POINT_GROUP = "agyproxy.middleware"
MAX_CONFIG_BYTES = 2**20

_T = TypeVar("_T")


@attrs.frozen
class General:
    """The settings that belong to no middleware: the top-level keys of `config.toml`."""

    only: Sequence[str] | None = None
    without: Sequence[str] = ()
    load: Sequence[Path] = ()
    channel: Literal["auto", "kernel", "cli", "stream-json", "engine"] = "auto"
    binary_path: Path | None = None
    model: str | None = None
    effort: str | None = None
    mode: str | None = None
    record: Path | None = None


@attrs.frozen(slots=False)
class Settings:
    general: General = General()
    #: The agent's command line. Empty for Antigravity.
    command: Sequence[str] = ()
    #: For each middleware, its table in the config file.
    tables: Mapping[str, Mapping[str, object]] = attrs.Factory(dict)
    #: For each middleware, what `--set` said.
    overrides: Mapping[str, Mapping[str, object]] = attrs.Factory(dict)

    @classmethod
    def gather(
        cls,
        command: Sequence[str] = (),
        config: Path | None = None,
        assignments: Sequence[str] = (),
        **flags: object,
    ) -> Self:
        """Combine `flags`, which are fields of `General`, with the other sources."""
        file, folder = _read_config(config and config.absolute())
        tables = {key: value for key, value in file.items() if isinstance(value, dict)}
        keys = {key.replace("-", "_"): value for key, value in file.items() if key not in tables}
        variables = from_environment(General, "AGYPROXY", os.environ)
        sources = [(keys, folder), (variables, None), (flags, Path())]
        chosen: dict[str, Any] = {}
        for values, base in sources:
            general = _anchored(build_options(General, "config", values), base)
            chosen |= {key: getattr(general, key) for key in values}
        return cls(General(**chosen), tuple(command), tables, _parse_assignments(assignments))

    @functools.cached_property
    def plugins(self) -> Mapping[str, Plugin]:
        """All middleware that is built in, installed or loaded, by name."""
        found = [loading.plugin_for(Recovery, "agyproxy"), *loading.installed(ENTRY_POINT_GROUP)]
        found += [plugin for path in self.general.load for plugin in loading.from_file(path)]
        plugins: dict[str, Plugin] = {}
        for plugin in found:
            first = plugins.get(plugin.name)
            plugins[plugin.name] = _one_of(first, plugin) if first else plugin
        general = self.general
        for name in (*(general.only or ()), *general.without, *self.overrides.keys() - {"engine"}):
            if name not in plugins:
                raise unknown("fix", name, plugins)
        for name in self.tables.keys() - {*plugins, "engine"}:
            cure = f"Install it, or take [{name}] out of the config file."
            raise UserError(f"{unknown('fix', name, plugins)} {cure}")
        if "recovery" in general.without:
            raise UserError("`recovery` starts the agent, so it can't be turned off.")
        return plugins

    def enabled(self, plugin: Plugin) -> bool:
        """`only` chooses among installed fixes. What is built in or loaded by name stays."""
        only = self.general.only
        chosen = only is None or plugin.name in only or not plugin.installed
        return chosen and plugin.name not in self.general.without

    def instantiate(self, plugin: Plugin) -> Middleware | None:
        """A configured instance, or None if its code is broken."""
        return plugin.load(Middleware, functools.partial(self.options, plugin.name))

    def options(self, name: str, cls: type[Middleware]) -> object:
        """The `Options` of the middleware with this name."""
        return self._table(name, cls.Options)

    @property
    def uses_engine(self) -> bool:
        return self.general.channel == "engine" and not self.command

    @functools.cached_property
    def engine(self) -> "EngineOptions":
        """The table `[engine]`."""
        from agyproxy.antigravity.channels.engine.options import Options

        return self._table("engine", Options)

    def _table(self, name: str, cls: type[_T]) -> _T:
        values = {
            **{key.replace("-", "_"): value for key, value in self.tables.get(name, {}).items()},
            **from_environment(cls, f"AGYPROXY_{name}", os.environ),
            **self.overrides.get(name, {}),
        }
        return build_options(cls, name, values)

    def middleware(self) -> list[Middleware]:
        """Fresh instances of all that is enabled."""
        made = [self.instantiate(each) for each in self.plugins.values() if self.enabled(each)]
        if self.general.mode:
            from agyproxy.acp.start_mode import StartMode

            made.append(StartMode(self.general.mode))
        return [each for each in made if each]

    def launch(self) -> Launch:
        """How to start the agent. Our own settings, which may be secrets, stay with us."""
        if self.command:
            launch = Launch(tuple(self.command), os.environ)
        else:
            from agyproxy.antigravity.channels import choose

            launch = choose(self.general.channel, self.general.binary_path, os.environ)
        env = {
            name: value
            for name, value in launch.env.items()
            if name == "AGYPROXY_HOME" or not name.startswith("AGYPROXY_")
        }
        return attrs.evolve(launch, env=self.engine.without_key(env) if self.uses_engine else env)

    def missing_program(self) -> Literal["kernel", "agy"] | None:
        """Which of Google's programs would have to be downloaded before the agent can start."""
        channel = self.general.channel
        if self.command or channel == "engine":
            return None
        from agyproxy.antigravity.channels import NotInstalledError

        try:
            self.launch()
        except NotInstalledError:
            return "kernel" if channel in ("auto", "kernel") else "agy"
        except UserError:
            pass  # No download cures it, and the start will report it.
        return None

    def proxy(self, *more: Middleware, **arguments: Any) -> Proxy:
        """A proxy with these settings and `more` middleware. `arguments` go to `Proxy`."""
        arguments.setdefault("launch", self.launch)
        arguments.setdefault("preferences", Preferences(self.general.model, self.general.effort))
        if self.uses_engine and "spawn" not in arguments:
            from agyproxy.antigravity.channels.engine.spawn import spawn

            key, model = self.engine.key(os.environ), self.general.model
            arguments["spawn"] = functools.partial(spawn, self.engine, key, model)
        middleware = [*self.middleware(), *more]
        if self.general.record is None or "observer" in arguments:
            return Proxy(middleware, **arguments)
        from agyproxy.recording import Recorder

        return Recorder(self._recording.append).proxy(middleware, **arguments)

    @functools.cached_property
    def _recording(self) -> "RecordingFile":
        """One open file, however many proxies there are."""
        from agyproxy.recording import RecordingFile

        assert self.general.record
        return RecordingFile(self.general.record)


def _one_of(first: Plugin, second: Plugin) -> Plugin:
    """Of two with one name, the user's own. A new fix must not break middleware that has its name.

    A guard never gives way, since its rules would end unnoticed.
    """

    def rank(plugin: Plugin) -> tuple[bool, bool]:
        return not plugin.installed, not plugin.origin().startswith(
            f"antigravity-fix-{plugin.name} "
        )

    replaced, own = sorted((first, second), key=rank)
    if not replaced.installed or replaced.guard or rank(replaced) == rank(own):
        raise UserError(
            f"Both {first.origin()} and {second.origin()} have a middleware named "
            f"{own.name!r}. Rename or remove one."
        )
    loading.log.info("%r from %s replaces that from %s.", own.name, own.origin(), replaced.origin())
    return own


def _read_config(named: Path | None) -> tuple[dict[str, Any], Path]:
    try:
        path = named or paths.config_dir() / "config.toml"
    except paths.NoHomeError:
        return {}, Path()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return tomllib.loads(data.decode("utf-8-sig")), path.parent
    except UnicodeDecodeError:
        raise UserError(f"Can't read {path}: save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        if not named and isinstance(error, FileNotFoundError | NotADirectoryError):
            return {}, path.parent
        raise UserError(f"Can't read {path}: {getattr(error, 'strerror', error)}.") from None


def _anchored(general: General, base: Path | None) -> General:
    """The editor starts us in the workspace, whose files must never be run by accident."""

    def anchor(path: Path) -> Path:
        if base is None and not path.is_absolute():
            raise UserError(f"A path in an AGYPROXY_ variable must be absolute, and {path} is not.")
        return (base or Path()) / path

    return attrs.evolve(
        general,
        load=tuple(map(anchor, general.load)),
        binary_path=general.binary_path and anchor(general.binary_path),
        record=general.record and anchor(general.record),
    )


def _parse_assignments(assignments: Sequence[str]) -> dict[str, dict[str, object]]:
    overrides: dict[str, dict[str, object]] = {}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        name, dot, key = target.partition(".")
        if not (equals and dot):
            raise UserError(f"--set takes FIX.KEY=VALUE, not {assignment!r}.")
        overrides.setdefault(name, {})[key.replace("-", "_")] = Text(value)
    return overrides
