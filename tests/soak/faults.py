"""What is done to the processes and their files from outside."""

import contextlib
import os
import resource

import apsw
import psutil
import trio

from agyproxy.bus import open_background
from tests.soak.editor import Editor

#: Root may write anywhere, so it gives up that power for the processes under test.
OBEYING_PERMISSIONS = (
    ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if os.geteuid() == 0
    else []
)


class Faults:
    """Each fault returns whether it found something to hit."""

    def __init__(self, run):
        self._run = run
        self._dice = run.dice

    def by_name(self):
        faults = [self.kill_agent, self.freeze_agent, self.stall_editor, self.lock_databases]
        faults += [self.make_state_unwritable, self.junk_from_editor]
        faults += [self.slow_editor, self.full_disk, self.second_process]
        faults += [self.kill_engine] * self._run.agent.has_engines
        return {fault.__name__.replace("_", " "): fault for fault in faults}

    def _below_proxy(self, depth):
        """The keeper is at depth 1, the agent at 2, and its engines at 3."""
        self._run.note_processes()
        level = [self._run.proxy]
        with contextlib.suppress(psutil.NoSuchProcess):
            for _ in range(depth):
                level = [child for process in level for child in process.children()]
            return level
        return []

    def _signal(self, processes, action):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                action(process)
        return bool(processes)

    async def kill_agent(self):
        return self._signal(self._below_proxy(2), psutil.Process.kill)

    async def kill_engine(self):
        return self._signal(self._below_proxy(3)[:1], psutil.Process.kill)

    async def freeze_agent(self):
        agents = self._below_proxy(2)
        self._signal(agents, psutil.Process.suspend)
        try:
            await trio.sleep(self._dice.choice([0.3, 1.5]))
            # Some freezes outlast a cancel, and the patience of the fix that then restarts it.
            if self._dice.random() < 0.5:
                self._run.editor.cancel(self._dice.choice(self._run.sessions))
                await trio.sleep(self._dice.choice([1.5, 4.5]))
        finally:
            self._signal(agents, psutil.Process.resume)
        return bool(agents)

    async def stall_editor(self):
        editor = self._run.editor
        editor.pause_reading()
        if "stream 20000" in self._run.agent.odd:  # More than the pipes and the proxy will hold.
            self._run.aside(self._dice.choice(self._run.sessions), "stream 20000")
        await trio.sleep(self._dice.choice([0.5, 2]))
        editor.pause_reading(False)
        return True

    async def slow_editor(self):
        """It reads in short bursts, for longer than any of the proxy's waits for the agent."""
        editor = self._run.editor
        if "stream 20000" in self._run.agent.odd:
            self._run.aside(self._dice.choice(self._run.sessions), "stream 20000")
        for pause in (0.1, 0.1, 0.1, 4.5, 0.1):
            editor.pause_reading()
            await trio.sleep(pause)
            editor.pause_reading(False)
            await trio.sleep(0.001)
        return True

    async def full_disk(self):
        """For the proxy alone: it can make files, but not write a byte to them."""
        proxy = self._run.proxy
        soft, hard = proxy.rlimit(resource.RLIMIT_FSIZE)
        proxy.rlimit(resource.RLIMIT_FSIZE, (0, hard))
        try:
            self._run.replace_soon()
            await trio.sleep(0.5)
            self._run.replace_soon(reload=True)
            await trio.sleep(0.5)
        finally:
            for process in (proxy, *proxy.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.rlimit(resource.RLIMIT_FSIZE, (soft, hard))
        return True

    async def second_process(self):
        """Another window joins a session that is in use. Every other one is killed in a turn."""
        run, editor = self._run, Editor(self._dice)
        editor.owners, editor.problems = run.editor.owners, run.problems
        process = await run.spawn()
        async with open_background() as nursery:
            nursery.start_soon(editor.talk, process.stdio)
            nursery.start_soon(run.read_log, process.stderr)
            await run.greet(editor)
            session = self._dice.choice(run.sessions)
            loaded = await run.answer(editor.ask("session/load", run.place(session)))
            outcomes = [
                await run.turn(session, "plain", editor=editor)
                for _ in range(4 if "result" in loaded.answer else 0)
            ]
            run.processes.update(psutil.Process(process.pid).children(recursive=True))
            if run.struck["second process"] % 2:
                await process.stdin.aclose()
            else:
                editor.prompt(session, "plain")
                await trio.sleep(self._dice.choice([0.002, 0.01, 0.1]))
                process.kill()
            await process.wait()
        return "end_turn" in outcomes

    async def lock_databases(self):
        locked, began = 0, trio.current_time()
        with contextlib.ExitStack() as stack:
            for session in self._run.sessions:
                path = self._run.folder / self._run.agent.database.format(session=session)
                with contextlib.suppress(apsw.Error):
                    database = apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)
                    stack.callback(database.close)
                    database.execute("BEGIN EXCLUSIVE")
                    locked += 1
            self._run.replace_soon(reload=True)
            await trio.sleep(1)
        self._run.locked_times.append((began, trio.current_time()))
        return bool(locked)

    async def make_state_unwritable(self):
        state = self._run.state
        modes = {}
        for path in [state, *state.rglob("*")]:
            with contextlib.suppress(FileNotFoundError):
                modes[path] = path.stat().st_mode
                path.chmod(modes[path] & ~0o222)
        try:
            probe = [*OBEYING_PERMISSIONS, "touch", state / "probe"]
            result = await trio.run_process(probe, check=False, capture_stderr=True)
            self._run.replace_soon()
            await trio.sleep(1)
        finally:
            for path, mode in modes.items():
                with contextlib.suppress(FileNotFoundError):
                    path.chmod(mode)
        return b"Permission denied" in result.stderr

    async def junk_from_editor(self):
        editor = self._run.editor
        editor.write(b"\xff\xfe\0\n[1,2]\n{}\n\n" + b"[" * 100_000 + b"\n")
        cut = await editor.prompt(self._dice.choice(self._run.sessions), "plain", keep=90).done()
        return "error" in cut.answer
