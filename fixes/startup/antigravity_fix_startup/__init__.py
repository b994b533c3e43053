"""The kernel fails to start for a few known reasons, and says little about any of them."""

import os
import shutil
import sys
from pathlib import Path

import attrs
import trio

from agyproxy import (
    ErrorKind,
    Exit,
    Forward,
    Initialize,
    InitializeResult,
    Launch,
    OpenSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    on,
)
from agyproxy.antigravity import KernelFix, KernelReader, is_kernel
from antigravity_fix_startup import explanations, ipv6, unpacked

_HARNESS_VARIABLE = "ANTIGRAVITY_HARNESS_PATH"
_SIGABRT = 6  # As on Linux. Windows gives the name another number.
_HARNESS_NAMES = ("localharness_external", "localharness")


class Startup(KernelFix):
    """Help the kernel find its harness, correct its handshake, and explain a failed start."""

    place = Place.AGENT - 1
    #: On Windows the kernel unpacks itself into TEMP, and leaves that behind when it is killed.
    leaks_temp_files = sys.platform == "win32"

    def __init__(self) -> None:
        self._launched_kernel = False
        self._temp: Path | None = None
        self._starting = False
        #: Read as it is logged, since a stack trace pushes it out of the exit's last lines.
        self._cause: str | None = None
        self._aborted_without_ipv6 = False
        self._logged_certificate = False

    async def launch(self, launch: Launch) -> Launch:
        self._starting, self._cause, self._logged_certificate = True, None, False
        program = shutil.which(launch.argv[0], path=launch.env.get("PATH")) or launch.argv[0]
        real = Path(os.path.realpath(program))  # noqa: ASYNC240  # Quicker than a thread.
        self._launched_kernel = real.name.startswith("agy_acp_server")
        lacks_ipv6 = self._aborted_without_ipv6 or (self._launched_kernel and ipv6.is_missing())
        if lacks_ipv6 and not ipv6.is_decided(launch):
            launch = ipv6.unchecked(launch)
        if not self._launched_kernel:
            return launch
        if not launch.env.get(_HARNESS_VARIABLE) and (harness := _harness_beside(real)):
            launch = launch.with_env(**{_HARNESS_VARIABLE: str(harness)})
        if self.leaks_temp_files:
            self.start_soon(trio.to_thread.run_sync, unpacked.sweep)
            self._temp = unpacked.new_folder()
            launch = launch.with_env(TEMP=str(self._temp), TMP=str(self._temp))
        return launch

    def stderr(self, line: str) -> str:
        if self._starting and not self._cause:
            self._cause = explanations.of_start(line)
        self._logged_certificate |= explanations.blames_certificate(line)
        return line

    async def exited(self, exit: Exit) -> Exit:
        if self._temp:
            await trio.to_thread.run_sync(unpacked.clear, self._temp)
        explanation = self._cause if self._starting and not exit.stopped_because else None
        if explanation == explanations.NO_IPV6:
            # Any program may mention AF_INET6. A wrapper script reports an abort as 134.
            if exit.status in (-_SIGABRT, 128 + _SIGABRT):
                self._aborted_without_ipv6 = True
            else:
                explanation = None
        if self._launched_kernel and not explanation:
            explanation = explanations.of_exit(exit)
        return attrs.evolve(exit, explanation=explanation) if explanation else exit

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        knew = self._aborted_without_ipv6
        try:
            result = await forward(request)
        except RpcError:
            if self._aborted_without_ipv6 and not knew:
                raise self.restart_first("it needs a flag to run without IPv6") from None
            raise
        self._starting = False
        # An answer in the shape of version 2 has no `agentInfo`, so it isn't taken for the kernel.
        if not is_kernel(result):
            return result
        # Editors only close a session if they are told that they can. The proxy does the closing.
        capabilities = dict(result.agent_capabilities)
        sessions = capabilities.get("sessionCapabilities") or {}
        capabilities["sessionCapabilities"] = sessions | {"close": sessions.get("close") or {}}
        # The kernel echoes whichever version it is asked for, and then speaks version 1.
        return attrs.evolve(result, protocol_version=1, agent_capabilities=capabilities)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        try:
            return await forward(request)
        except RpcError as error:
            if "Could not find default localharness" in str(error.detail("details")):
                raise RpcError(
                    explanations.NO_HARNESS, data={"kind": ErrorKind.NO_HARNESS}
                ) from None
            raise

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        async with self.turn.attempt() as attempt:
            result = await forward(request)
        reader = attempt.state(KernelReader)
        if not (failure := reader.failure):
            self._logged_certificate = False
        elif explanations.lacks_certificates(failure, self._logged_certificate):
            reader.failure = attrs.evolve(failure, untrusted=True)
            self.tell(request.session_id, explanations.NO_CERTIFICATES, "error")
        return result


def _harness_beside(kernel: Path) -> Path | None:
    """Only there: a harness from another folder could be of another version."""
    suffix = ".exe" if kernel.suffix == ".exe" else ""
    files = (kernel.with_name(name + suffix) for name in _HARNESS_NAMES)
    return next((file for file in files if file.is_file()), None)
