"""Choose one of the ways to reach Antigravity, and say how to launch it.

Each channel is a subpackage with its launch (`CHANNEL`), its reader and, if Google's program
doesn't speak ACP, an agent. A new one is listed in `BY_NAME` and in the setting `channel`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import attrs

from agyproxy.antigravity import find
from agyproxy.antigravity.channels import cli, engine, kernel, stream_json
from agyproxy.antigravity.find import Kind, Program
from agyproxy.antigravity.machine import Machine, is_executable
from agyproxy.errors import UserError, unknown
from agyproxy.transports.launch import Launch

BY_NAME = {each.CHANNEL.name: each.CHANNEL for each in (kernel, cli, stream_json, engine)}
CHANNELS = ("auto", *BY_NAME)


class NotInstalledError(UserError):
    """The program that a channel needs is nowhere on this machine."""


@attrs.frozen
class Selection:
    """A channel other than `auto`, and the program that serves it."""

    channel: str
    program: Program

    def launch(self, machine: Machine) -> Launch:
        argv = BY_NAME[self.channel].command(str(self.program.path), machine)
        return Launch(argv, dict(machine.environ))


def choose(channel: str, binary_path: Path | None, environ: Mapping[str, str]) -> Launch:
    """How to start Antigravity. Raises `UserError`, with the remedy, if it can't be started."""
    machine = Machine(environ)
    return select(channel, binary_path, machine).launch(machine)


def select(channel: str, binary_path: Path | None, machine: Machine) -> Selection:
    """`auto` takes an explicit path, else the newest kernel, else `agy acp`.

    It never takes stream-json, which runs a workspace's hooks unasked, nor the engine, which
    bills a key.
    """
    if channel not in CHANNELS:
        raise unknown("channel", channel, CHANNELS)
    needed = None if channel == "auto" else BY_NAME[channel].needs
    program = _named(channel, needed, binary_path, machine) or _installed(needed, machine)
    if channel == "auto":
        channel = "kernel" if program.kind == "kernel" else "cli"
    return Selection(channel, program)


def _named(
    channel: str, needed: Kind | None, binary_path: Path | None, machine: Machine
) -> Program | None:
    if binary_path is None:
        agy = machine.environ.get("AGYPROXY_AGY_PATH")
        if not agy or needed not in (None, "agy"):
            return None
        return Program("agy", _checked(Path(agy), machine), "AGYPROXY_AGY_PATH")
    file = _checked(binary_path, machine)
    kind = _kind_by_name(file)
    if kind == "engine" and needed is None:
        raise UserError(f"{file} is the engine. To use it, add `--channel engine`.")
    needed = needed or kind or "kernel"
    if kind not in (None, needed):
        raise UserError(
            f"The {channel} channel needs {find.file_name(needed, machine)}, but the binary path "
            f"is {file}. Change one of the two, or use `--channel auto`."
        )
    return Program(needed, file, "the binary path")


def _kind_by_name(file: Path) -> Kind | None:
    kinds: dict[str, Kind] = {"agy": "agy", "antigravity": "agy", "agy_acp_server": "kernel"}
    return "engine" if file.stem.lower() == "localharness" else kinds.get(file.stem.lower())


def _checked(path: Path, machine: Machine) -> Path:
    file = Path(os.path.expanduser(path)).absolute()
    if len(path.parts) == 1 and not os.path.exists(file):
        file = machine.which(path.name) or file
    if reason := find.unfit(file):
        raise UserError(f"{file} {reason}. Name Google's own program, or name none.")
    if not os.path.isfile(file):
        raise UserError(f"There is no program at {file}. Correct the path, or name none.")
    if not is_executable(file):
        raise UserError(f"{file} is not executable. Run `chmod +x` on it.")
    return file


def _installed(needed: Kind | None, machine: Machine) -> Program:
    if needed in (None, "kernel"):
        kernels = find.kernels(machine)
        if version := machine.environ.get("AGYPROXY_KERNEL_VERSION"):
            return _pinned(version, kernels)
        if kernels:
            return kernels[0]
    if needed in (None, "agy") and (agys := find.agys(machine)):
        return agys[0]
    if needed == "engine":
        from agyproxy.antigravity.channels.engine import package

        if program := package.installed(machine):
            return program
    missing, command = {
        "engine": (f"Google's engine {engine.VERSION}", "agyproxy setup --channel engine"),
        None: ("Google's Antigravity server", "agyproxy setup"),
        "kernel": ("Google's Antigravity server", "agyproxy kernel install"),
        "agy": ("Google's `agy` program", "agyproxy kernel install --agy"),
    }[needed]
    other = " For an API key or a local model, run `agyproxy setup --channel engine`."
    raise NotInstalledError(
        f"{missing} is not installed. Run `{command}` in a terminal, "
        f"or name a copy with --binary-path.{'' if needed else other}"
    )


def _pinned(version: str, kernels: list[Program]) -> Program:
    for each in kernels:
        if each.version == version:
            return each
    raise NotInstalledError(
        f"AGYPROXY_KERNEL_VERSION asks for kernel {version}, which is not installed. "
        f"Run `agyproxy kernel install {version}` in a terminal."
    )
