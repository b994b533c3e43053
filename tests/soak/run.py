"""One soak: several users work through a seeded plan while faults strike."""

import collections
import contextlib
import functools
import os
import random
import statistics
import subprocess
from pathlib import Path

import attrs
import psutil
import trio

from agyproxy.testing import AGYPROXY
from tests.soak.editor import Editor
from tests.soak.faults import OBEYING_PERMISSIONS, Faults
from tests.soak.messages import MARKER, reply_chunks
from tests.soak.saved import saved_texts

MIB = 2**20
#: Waits that a real user would sit through, shortened.
SETTINGS = ["hangs.grace=1", "cancel.restart_after=4"]
#: For half of the seeds: it refuses every prompt while its folder is unwritable, which would hide
#: what the other fixes do then.
QUEUE = ["admission.enabled=true", "admission.start_interval=0", "admission.cooldown=0"]
#: An agent that starts while the proxy has a full disk must not inherit that.
ANY_FILE_SIZE = ["prlimit", "--fsize=unlimited"]
SECONDS_FOR_AN_ANSWER = 90
SECONDS_TO_LEAVE = 5
SAMPLES = 40


@attrs.frozen
class Size:
    turns: int
    #: Each fault strikes once in each round.
    rounds: int
    sessions: int
    #: By how much the process may grow from the second quarter of the run to the last, in MiB and
    #: in live allocations. A short run is still importing what it uses for the first time.
    mib: float
    blocks: int


FULL = Size(turns=10_000, rounds=10, sessions=6, mib=16, blocks=2500)
SHORT = Size(turns=2000, rounds=2, sessions=4, mib=24, blocks=50_000)
ENGINE = Size(turns=200, rounds=2, sessions=3, mib=24, blocks=50_000)


class Run:
    def __init__(self, agent, folder, size, seed):
        self.agent, self.folder, self.size, self.seed = agent, folder, size, seed
        self.dice = random.Random(seed)
        self.editor = Editor(random.Random(seed))
        self.problems = self.editor.problems
        self.state = folder / "agyproxy"
        self.sessions = []
        self.turns = []
        self.struck = collections.Counter()
        self.log = collections.Counter()
        self.samples = []
        #: When an outsider held the databases. The engine then loses rows by itself.
        self.locked_times = []
        self.processes = set()
        self._faults = Faults(self).by_name()
        self._plan = iter(self._make_plan())
        self._due = {}
        self._striking = trio.Lock()

    def _make_plan(self):
        """For each turn: its work, what the user does during it, and a fault from outside."""
        dice, agent, plan = self.dice, self.agent, []
        per_round = self.size.turns // self.size.rounds
        habits = {None: 84, "cancel": 8, "second prompt": 4, "mode": 2, "load": 1, "close": 1}
        for _ in range(self.size.rounds):
            special = [*agent.odd, *agent.failing, "plain\nraise before", "plain\nraise after"]
            steps = [(work, None, None) for work in special]
            steps += [("plain", None, fault) for fault in self._faults]
            steps += [
                (dice.choice(agent.healthy), habit, None)
                for habit in dice.choices([*habits], [*habits.values()], k=per_round - len(steps))
            ]
            dice.shuffle(steps)
            plan += steps
        return plan

    async def start(self):
        for name in ("agyproxy", "home", "tmp", "work"):
            (self.folder / name).mkdir(mode=0o700)
        process = await self.spawn()
        self.proxy = psutil.Process(process.pid)
        return process

    async def spawn(self):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "GEMINI_HOME": str(self.folder / "home/.gemini"),
            "AGYPROXY_HOME": str(self.state),
            "TMPDIR": str(self.folder / "tmp"),
        }
        command = [
            *OBEYING_PERMISSIONS,
            *AGYPROXY,
            "--load",
            Path(__file__).with_name("middleware.py"),
        ]
        settings = SETTINGS + QUEUE * (self.seed % 4 >= 2)
        command += [part for setting in settings for part in ("--set", setting)]
        command += self.agent.flags
        if program := self.agent.command(self.seed):
            command += ["--", *ANY_FILE_SIZE, *program]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await trio.lowlevel.open_process(
            list(map(str, command)), env=env, cwd=self.folder / "work", **pipes
        )
        self.processes.add(psutil.Process(process.pid))
        return process

    async def read_log(self, stream):
        rest = b""
        async for data in stream:
            *lines, rest = (rest + data).split(b"\n")
            for line in map(bytes.decode, lines):
                if MARKER.search(line):
                    self.problems.append(f"the log holds a prompt: {line[:300]}")
                if line.startswith("agyproxy: "):
                    self.log[line[:200]] += 1

    async def greet(self, editor):
        hello = {"protocolVersion": 1, "clientInfo": {"name": "soak", "version": "1"}}
        await self.answer(editor.ask("initialize", hello))

    def place(self, session):
        return {"sessionId": session, "cwd": str(self.folder / "work"), "mcpServers": []}

    async def play(self):
        await self.greet(self.editor)
        self.sessions += [await self._new_session() for _ in range(self.size.sessions)]
        async with trio.open_nursery() as self._nursery:
            for seat in range(self.size.sessions):
                self._nursery.start_soon(self._user, seat, random.Random(f"{self.seed} {seat}"))
        # A session may have one last loss to report, but must then work again.
        async with trio.open_nursery() as self._nursery:
            for session in self.sessions:
                outcomes = [await self.turn(session, "plain") for _ in range(3)]
                if outcomes[-1] != "end_turn":
                    self.problems.append(f"a session did not recover: {self.turns[-1][1].answer}")

    async def _user(self, seat, dice):
        for work, habit, fault in self._plan:
            habit = self._due.pop(seat, habit)
            session = self.sessions[seat]
            if fault:
                self._nursery.start_soon(self._strike, fault)
            if habit == "second prompt":
                self.aside(session, "plain")
            outcome = await self.turn(session, work, dice if habit == "cancel" else None)
            if outcome.startswith("error"):
                await trio.sleep(0.2)  # Or one outage would use up the whole plan.
            if habit == "mode":
                mode = dice.choice(["default", "default", "yolo", "acceptEdits", "plan"])
                await self._request("session/set_mode", sessionId=session, modeId=mode)
            elif habit == "load" and not any(s.session == session for s in self._open()):
                await self._request("session/load", **self.place(session))
            elif habit == "close":
                self.sessions[seat] = await self._new_session()
                await self._request("session/close", sessionId=session)

    def _open(self):
        return self.editor.open.values()

    def aside(self, session, work):
        """Send a prompt that no user waits for."""
        self._nursery.start_soon(self.turn, session, work)

    def replace_soon(self, reload=False):
        """Have some sessions loaded or replaced, which is when the fixes use the disk."""
        self._due |= dict.fromkeys((0, 1), "load" if reload else "close")

    async def turn(self, session, work, cancel_dice=None, editor=None):
        sent = (editor or self.editor).prompt(session, work)
        self.turns.append((work, sent))
        if len(self.turns) % (self.size.turns // SAMPLES) == 0:
            self._nursery.start_soon(self._sample)
        if cancel_dice:
            if pause := cancel_dice.choice([0, 0, 0.001, 0.005, 0.02]):
                await trio.sleep(pause)
            self.editor.cancel(session)
        await self.answer(sent)
        text = "".join(sent.text)
        sent.text = []
        if sent.outcome == "end_turn" and work in self.agent.failing:
            self.problems.append(f"{sent.marker} ({work}) ended as a success: {text[-300:]!r}")
        if sent.outcome == "error hang" and work == "stream 20000":
            self.problems.append(f"{sent.marker} was blamed for our own slow reading")
        whole = "".join(reply_chunks(sent.marker))
        complete = work not in self.agent.odd and work not in self.agent.failing
        if sent.outcome == "end_turn" and complete and text.count(whole) != 1:
            self.problems.append(f"{sent.marker} ({work}) lacks its reply: {text[-400:]!r}")
        return sent.outcome

    async def _request(self, method, **params):
        return (await self.answer(self.editor.ask(method, params))).answer

    async def answer(self, sent):
        with trio.move_on_after(SECONDS_FOR_AN_ANSWER):
            await sent.done()
        if not sent.answer:
            work = next((work for work, each in self.turns if each is sent), "no prompt")
            self.problems.append(f"no answer to {sent.marker} ({work}) after {sent.text[-5:]}")
            self.scope.cancel()
            await trio.sleep_forever()
        return sent

    async def _new_session(self):
        for _ in range(100):
            answer = await self._request(
                "session/new", cwd=str(self.folder / "work"), mcpServers=[]
            )
            if "result" in answer:
                return answer["result"]["sessionId"]
            await trio.sleep(0.2)
        raise AssertionError(f"No session can be opened: {answer}")

    async def _strike(self, name):
        async with self._striking:
            for _ in range(20):
                if await self._faults[name]():
                    self.struck[name] += 1
                    return
                await trio.sleep(0.2)
            self.problems.append(f"the fault {name!r} found nothing to hit")

    def note_processes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.processes.update(self.proxy.children(recursive=True))

    async def _sample(self):
        self.note_processes()
        blocks = (await self._request("_soak/weigh"))["result"]["blocks"]
        self.samples.append((self.proxy.memory_info().rss / MIB, blocks, self.proxy.num_fds()))

    async def hang_up(self, process):
        self.note_processes()
        await process.stdin.aclose()
        with trio.move_on_after(SECONDS_TO_LEAVE):
            await process.wait()
        if process.returncode != 0:
            self.problems.append(f"after the end of its input, its status is {process.returncode}")
        self.problems += [f"a process is left: {each}" for each in self.processes if _alive(each)]

    def _judge_saved(self):
        """Each turn that ended well is in its session's database. Returns how many were checked."""
        saved, checked = functools.cache(saved_texts), 0
        for work, sent in self.turns:
            locked = any(
                sent.began <= end and start <= sent.ended for start, end in self.locked_times
            )
            if locked or not sent.answer or sent.outcome != "end_turn":
                continue
            prompts, replies = saved(self.folder / self.agent.database.format(session=sent.session))
            if sent.marker not in prompts:
                self.problems.append(f"the prompt {sent.marker} ({work}) is not saved")
            elif work not in self.agent.odd and sent.marker not in replies:
                self.problems.append(f"the reply to {sent.marker} ({work}) is not saved")
            checked += 1
        return checked

    def judge(self):
        heard = self.agent.heard()
        for work, sent in self.turns:
            sessions = heard.get(sent.marker, [])
            if len(sessions) > 1:
                self.problems.append(f"the model heard {sent.marker} ({work}) twice")
            if set(sessions) - {None, sent.session}:
                self.problems.append(f"{sent.marker} reached the model of another session")
            if sent.answer and sent.outcome == "end_turn" and not sessions:
                self.problems.append(f"{sent.marker} ({work}) was silently lost")
        outcomes = collections.Counter(sent.outcome for _, sent in self.turns if sent.answer)
        if outcomes["end_turn"] < 0.6 * len(self.turns):
            self.problems.append(f"too few turns ended well: {outcomes}")

        faults = [line for line in self.log if "The middleware " in line]
        self.problems += [line for line in faults if "'raiser'" not in line]
        if not any("'raiser'" in line for line in faults):
            self.problems.append("the middleware that raises was never logged")
        left = [*(self.folder / "tmp").iterdir(), *(self.folder / "work").iterdir()]
        left += [path for path in self.state.rglob("*") if path.suffix in (".tmp", ".partial")]
        self.problems += [f"a file is left: {path.relative_to(self.folder)}" for path in left]

        memory, blocks, files = (_quarters(column) for column in zip(*self.samples, strict=True))
        limits = (self.size.mib, self.size.blocks, self.size.sessions)
        for values, limit in zip((memory, blocks, files), limits, strict=True):
            if values[3] - values[1] > limit:
                self.problems.append(f"the proxy grows by more than {limit}: {values}")
        return {
            "turns": len(self.turns),
            "found saved": self._judge_saved(),
            "requests": self.editor.requests,
            "sessions": len(set(self.editor.owners.values())),
            "processes seen": len(self.processes),
            **dict(outcomes.most_common()),
            **dict(sorted(self.struck.items())),
            "MiB, by quarter": ", ".join(f"{each:.1f}" for each in memory),
            "allocations, by quarter": ", ".join(f"{each:.0f}" for each in blocks),
            "open files, by quarter": ", ".join(f"{each:.0f}" for each in files),
        }


def _quarters(values):
    """The median of each."""
    size = max(1, len(values) // 4)
    return [statistics.median(values[n * size : (n + 1) * size] or values) for n in range(4)]


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def soak(agent, folder, size, seed):
    """The run's figures, and each promise that it broke."""
    run, started = Run(agent, folder, size, seed), trio.current_time()
    process = await run.start()
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run.editor.talk, process.stdio)
            nursery.start_soon(run.read_log, process.stderr)
            with trio.CancelScope() as run.scope:
                await run.play()
            await run.hang_up(process)
            nursery.cancel_scope.relative_deadline = 1
    finally:
        process.kill()
        for each in run.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
    figures = run.judge() | {"seconds": round(trio.current_time() - started)}
    return figures, run.problems
