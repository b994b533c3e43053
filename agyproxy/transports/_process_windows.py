"""Starting the agent in a job object, which Windows empties when agyproxy's handle closes."""

import contextlib
import ctypes
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import AsyncIterator

import trio

from agyproxy.errors import UserError
from agyproxy.transports._process_trees import running
from agyproxy.transports.launch import Launch

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_PROCESS_ALL_ACCESS = 0x1FFFFF
_BASIC_ACCOUNTING, _PROCESS_IDS, _EXTENDED_LIMITS = 1, 3, 9
_MOST_IDS = 4096
_KILL_ON_JOB_CLOSE = 0x2000

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.OpenProcess.restype = ctypes.c_void_p


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class _Job:
    def __init__(self, process: trio.Process, job: ctypes.c_void_p) -> None:
        assert process.stdio
        assert process.stderr
        self.stdio = process.stdio
        self.stderr = process.stderr
        self.pid = process.pid
        self._process = process
        self._job = job

    def adopt(self) -> None:
        """The process starts suspended, so that it has no child yet that the job would miss."""
        opened = _kernel32.OpenProcess(_PROCESS_ALL_ACCESS, False, self._process.pid)
        handle = ctypes.c_void_p(_checked(opened))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._job, handle))
            ctypes.WinDLL("ntdll").NtResumeProcess(handle)
        finally:
            _kernel32.CloseHandle(handle)

    async def close_input(self) -> None:
        await self.stdio.send_eof()

    async def wait(self) -> None:
        await self._process.wait()

    async def stop(self) -> int:
        _kernel32.TerminateJobObject(self._job, 1)
        self._process.kill()
        status = await self._process.wait()
        with trio.move_on_after(3):
            while self._active_processes():  # noqa: ASYNC110  # A job has no event for this.
                await trio.sleep(0.01)
        return status

    def members(self) -> set[int]:
        # JOBOBJECT_BASIC_PROCESS_ID_LIST: how many there are, how many are listed, and the list.
        info = ctypes.create_string_buffer(8 + 8 * _MOST_IDS)
        _kernel32.QueryInformationJobObject(self._job, _PROCESS_IDS, info, len(info), None)
        [listed] = struct.unpack_from("I", info, 4)
        return set(struct.unpack_from(f"{listed}Q", info, 8))

    def _active_processes(self) -> int:
        info = ctypes.create_string_buffer(48)
        _kernel32.QueryInformationJobObject(self._job, _BASIC_ACCOUNTING, info, len(info), None)
        return int(struct.unpack_from("I", info, 40)[0])


@contextlib.asynccontextmanager
async def spawn_process(launch: Launch) -> AsyncIterator[_Job]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            job = ctypes.c_void_p(_checked(_kernel32.CreateJobObjectW(None, None)))
            stack.callback(_kernel32.CloseHandle, job)
            # JOBOBJECT_EXTENDED_LIMIT_INFORMATION of a 64-bit process; its flags are at 16.
            limits = ctypes.create_string_buffer(144)
            struct.pack_into("I", limits, 16, _KILL_ON_JOB_CLOSE)
            _checked(_kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits)))
            child = await trio.lowlevel.open_process(
                [_resolved(launch.argv[0]), *launch.argv[1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=launch.env,
                cwd=launch.cwd,
                creationflags=subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED,
            )
            stack.callback(child.kill)
            process = _Job(child, job)
            await stack.enter_async_context(process.stdio)
            await stack.enter_async_context(process.stderr)
            process.adopt()
        except OSError as error:
            raise UserError(f"Can't start the agent {launch.argv[0]}: {error}.") from error
        try:
            with running(process):
                yield process
        finally:
            with trio.CancelScope(shield=True):
                await process.stop()


def _resolved(program: str) -> str:
    """Windows would look in the workspace first, and wouldn't find `npx.cmd` by `npx`."""
    if os.path.dirname(program):
        return program
    folders = filter(os.path.isabs, os.get_exec_path())
    suffixes = ("", ".exe", ".cmd", ".bat")
    files = (os.path.join(folder, program + suffix) for folder in folders for suffix in suffixes)
    found = next((file for file in files if os.path.splitext(file)[1] and shutil.which(file)), None)
    if not found:
        raise FileNotFoundError("it is not on the PATH")
    return found
