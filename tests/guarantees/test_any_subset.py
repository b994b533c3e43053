"""Any subset of the installed fixes keeps the guarantees, on both profiles of the kernel.

Without a fix its defect shows, so a check that depends on one names it. Set AGYPROXY_TEST_SEEDS
for a longer run.
"""

import collections
import contextlib
import gc
import json
import logging
import os
import random
import re
import threading
import weakref

import attrs
import pytest
import trio

from agyproxy import RpcError, without_notes
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import directives
from agyproxy.testing.simulation import KERNEL_LAUNCH

SEEDS = int(os.environ.get("AGYPROXY_TEST_SEEDS", 24))
SETTINGS = Settings()
INSTALLED = sorted(name for name, plugin in SETTINGS.plugins.items() if plugin.installed)
ASK = "session/request_permission"
MARKER = r"#\d+#"
PROBE = "#999#\nsay Back."

HEALTHY = [
    *("say It costs $5, or `$HOME`.", "think Hm.;;say Yes.", "stream 20", "sleep 3", "compact 1"),
    *("run echo hi", "run sleep 4 && exit 1", "background sleep 5", "read", "edit", "create"),
    *("ask", "mcp", "subagent 2", "timer 3", "loop 3"),
]
FAILING = [
    *("fail model", "fail quota", "fail refusal", "fail capacity", "fail harness", "fail engine"),
    *("fail checkpoint", "hang harness", "hang quota", "idle", "crash", "crash checkpoint", "half"),
]
ODD = [
    *("leak", "latex", "mermaid", "loop 40", "empty", "retry", "say Cut;;stop max_tokens", "sleep"),
    *("deaf 3", "deaf 100", "forget", "freeze 4", "junk", "flood 3"),
]
PAUSES = [0, 0, 0, 0.005, 0.013, 0.1, 0.6, 1, 1.2, 2, 4, 10, 45]


@attrs.define
class Setup:
    """One seed's choice of fixes and kernel."""

    dice: random.Random
    names: set
    profile: str
    home: object
    capabilities: dict

    @classmethod
    def drawn(cls, seed, home):
        dice = random.Random(seed)
        share = dice.choice([1, 1, 0.9, 0.5, 0.2])
        names = {name for name in INSTALLED if dice.random() < share}
        capabilities = dice.choice([{}, {"session": {"notices": {}}}])
        on_disk = dice.random() < 0.5
        return cls(dice, names, dice.choice(["1.5", "1.2.1"]), on_disk and home, capabilities)

    def has(self, *names):
        return self.names.issuperset(names)

    def simulate(self, model, direct=False):
        home = self.home / ("direct" if direct else "proxied") if self.home else None
        return simulate(
            *fixes(() if direct else self.names),
            agent=Kernel(self.profile, model, home),
            launch=KERNEL_LAUNCH.with_env(GEMINI_HOME=str(home)) if home else KERNEL_LAUNCH,
            capabilities=self.capabilities,
            direct=direct,
        )


def fixes(names):
    return [SETTINGS.instantiate(SETTINGS.plugins[name]) for name in sorted(names)]


@attrs.define
class Model:
    """Obeys directives, does something else about each follow-up, and remembers how it went."""

    dice: random.Random
    #: For each message, how often it was heard.
    heard: collections.Counter = attrs.Factory(collections.Counter)
    #: The messages for which some work, if only a follow-up's, came to a good end.
    finished: set = attrs.Factory(set)
    latest: dict = attrs.Factory(dict)

    async def __call__(self, turn):
        session = turn.prompt.session_id
        if found := re.search(MARKER, without_notes(turn.text)):
            self.latest[session] = found[0]
            self.heard[found[0]] += 1
            marker = found[0]
            await turn.think(marker)
            await directives(turn)
        else:
            marker = self.latest.get(session)
            await turn.stall(self.dice.choice(PAUSES))
            if self.dice.random() < 0.7:
                await turn.say("Followed up.")
        self.finished.add(marker)


class Script:
    """A restless user with three sessions."""

    def __init__(self, setup, editor, nursery):
        self.setup, self.dice, self.editor, self.nursery = setup, setup.dice, editor, nursery
        self.sessions, self.closed = [editor.session_id], []
        #: By marker: what was typed, and the reply.
        self.messages = {}

    async def play(self):
        moves = {self.prompt: 50, self.cancel: 10, self.racing_cancel: 4, self.stop_word: 2}
        moves |= {self.answer_dialogs: 8, self.change: 9, self.load: 5, self.close: 3, self.kill: 4}
        self.sessions += [await self.editor.new_session() for _ in range(2)]
        slow = ("initialize", "session/resume", "session/load", "session/set_mode")
        self.editor.agent.delays = {method: self.dice.choice([0, 0, 1]) for method in slow}
        for move in self.dice.choices(list(moves), list(moves.values()), k=30):
            self.editor.permission = self.dice.choice(["allow", "allow", "deny", None])
            await move(self.dice.choice(self.sessions))
            if pause := self.dice.choice(PAUSES):
                await trio.sleep(pause)

    def waiting(self, session=None):
        replies = (reply for _, reply in self.messages.values())
        return [r for r in replies if not (r.result or r.error) and session in (None, r.session_id)]

    async def prompt(self, session):
        marker = f"#{len(self.messages)}#"
        work = self.dice.choice(self.dice.choice([HEALTHY, HEALTHY, ODD, FAILING]))
        text = f"{'/btw ' * (self.dice.random() < 0.08)}{marker}\n{work}"
        self.messages[marker] = (text, self.editor.prompt(text, session))

    async def stop_word(self, session):
        if self.waiting(session):
            self.editor.prompt("Stop.", session)

    async def cancel(self, session):
        # With nothing else under way at this instant, no answer can cross the cancel.
        await self.editor.idle()
        if self.setup.has("cancel"):
            self.nursery.start_soon(self.expect_cancelled, self.waiting(session))
        self.editor.cancel(session)
        await self.editor.idle()

    async def racing_cancel(self, session):
        self.editor.cancel(session)

    async def expect_cancelled(self, replies):
        await trio.sleep(2)
        for reply in replies:
            assert reply.stop_reason == "cancelled", (reply.id, reply.result, reply.error)

    async def answer_dialogs(self, _=None):
        answers = collections.Counter(f["id"] for f in self.editor.sent if "result" in f)
        for dialog in self.editor.messages(ASK):
            answers[dialog["id"]] -= 1
            if answers[dialog["id"]] < 0:
                options = [option["optionId"] for option in dialog["params"]["options"]]
                self.editor.choose(dialog, self.dice.choice([None, *options]))

    async def change(self, session):
        option, value = self.dice.choice(
            [("mode", mode) for mode in ("default", "yolo", "plan", "acceptEdits", "nonsense")]
            + [("model", model) for model in self.editor.agent.release.models][:4]
        )
        if option == "mode" and self.dice.random() < 0.5:
            self.editor.start("session/set_mode", {"sessionId": session, "modeId": value})
        else:
            params = {"sessionId": session, "configId": option, "value": value}
            self.editor.start("session/set_config_option", params)

    async def load(self, session):
        params = {"sessionId": session, "cwd": self.editor.cwd, "mcpServers": []}
        id = self.editor.start(self.dice.choice(["session/load", "session/resume"]), params)
        if self.dice.random() < 0.5:
            await self.editor.answer_to(id)

    async def close(self, session):
        with contextlib.suppress(RpcError):
            replacement = await self.editor.new_session()
            self.sessions[self.sessions.index(session)] = replacement
            self.closed.append(session)
            await self.editor.close_session(session)

    async def kill(self, _):
        await self.editor.kill_agent()

    async def finish(self):
        """End what has no end of its own."""
        self.editor.permission = "allow"
        await trio.sleep(100)
        for session in self.sessions:
            await self.cancel(session)
        await self.answer_dialogs()
        await trio.sleep(200)
        if not self.setup.has("cancel"):
            await self.editor.kill_agent()
            await trio.sleep(100)
        assert not self.waiting()


def check_truthful(setup, script, model):
    editor = script.editor
    written = "".join(
        without_notes("".join(block["text"] for block in body["params"]["prompt"]))
        for crossing in editor.traffic.crossings
        if not crossing.inbound and (body := crossing.frame.body).get("method") == "session/prompt"
    )
    for marker, (text, reply) in script.messages.items():
        case = (text, reply.id, reply.result, reply.error)
        assert model.heard[marker] <= 1, case
        if reply.stop_reason == "end_turn":
            assert marker in written, case
            # Overlapping prompts and failures as chat text both end in `end_turn`.
            if setup.has("steering", "errors"):
                told = any("empty output" in n or "without a reply" in n for n in reply.notices)
                assert marker in model.finished or told, case
        if setup.has("steering") and marker not in written and not reply.error:
            assert any(text in notice for notice in editor.seen(reply.session_id).notices), case
    for session in script.sessions + script.closed:
        if setup.has("tool-calls"):
            for call in editor.seen(session).tool_calls:
                assert call.get("status") in ("completed", "failed"), call
        for marker in re.findall(MARKER, json.dumps(editor.seen(session).updates)):
            assert script.messages[marker][1].session_id == session


async def check_recovered(setup, script):
    """Each session works again, once it has reported what it lost."""
    # An orphaned checkpoint takes a repair, and that takes a database.
    if setup.has("hangs", "sqlite") and setup.home:
        for session in script.sessions:
            for _ in range(3):
                reply = await script.editor.prompt(PROBE, session)
            assert (reply.text, reply.error) == ("Back.", None)


async def check_choices_hold(script):
    """A prompt runs in the mode and on the model that were chosen before it, whatever restarts."""
    editor, dice = script.editor, script.dice
    mode = dice.choice(["default", "auto_edit", "yolo"])
    model = dice.choice(list(editor.agent.release.models))
    session = await editor.new_session()
    script.sessions.append(session)
    await editor.set_mode(mode, session)
    await editor.request("session/set_model", {"sessionId": session, "modelId": model})
    for work in ("say Yes.", dice.choice(HEALTHY), "say Yes."):
        reply = editor.prompt(work, session)
        await trio.sleep(dice.choice(PAUSES))
        await editor.kill_agent()
        await reply
    heard = [prompt for prompt in editor.agent.prompts if prompt.session_id == session]
    assert {(prompt.mode, prompt.model) for prompt in heard} <= {(mode, model)}


async def check_replays(script):
    for session in script.sessions:
        typed = [text for text, reply in script.messages.values() if reply.session_id == session]
        allowed = {*typed, "Stop.", PROBE}
        for message in (await script.editor.load(session)).user_messages:
            assert message in allowed


async def check_freed(script):
    editor = script.editor
    freed = [when_freed(session) for session in editor.proxy.view.sessions.values()]
    for session in script.sessions:
        await editor.close_session(session)
    await trio.sleep(100)
    assert not editor.proxy.view.sessions
    for middleware in editor.proxy.middleware:
        for name, value in vars(middleware).items():
            if isinstance(value, dict | set | list):
                assert not [s for s in script.sessions + script.closed if s in repr(value)], name
    # A prompt that the kernel never answered keeps its id, and with it its session.
    await editor.kill_agent()
    for event in freed:
        # A worker thread keeps its last job for a moment after Trio has had the result.
        for _ in range(50):
            if not event.is_set():
                gc.collect()
                event.wait(0.1)
        assert event.is_set()


def when_freed(thing):
    weakref.finalize(thing, (event := threading.Event()).set)
    return event


@pytest.mark.parametrize("seed", range(SEEDS))
@on_mock_clock
async def test_truthful_private_and_freed_whatever_the_user_and_the_kernel_do(
    seed, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "agyproxy")
    setup, model = Setup.drawn(seed, tmp_path), Model(random.Random(seed))
    async with setup.simulate(model) as editor:
        async with trio.open_nursery() as nursery:
            script = Script(setup, editor, nursery)
            await script.play()
            await script.finish()
        check_truthful(setup, script, model)
        await check_recovered(setup, script)
        await check_replays(script)
        await check_choices_hold(script)
        await check_freed(script)
    assert not re.search(MARKER, caplog.text)
    if setup.has("logs"):
        assert not re.search(MARKER, "\n".join(editor.log))


@pytest.mark.parametrize("seed", range(SEEDS // 2))
@on_mock_clock
async def test_healthy_turns_come_out_as_they_do_without_a_proxy(seed, tmp_path):
    setup = Setup.drawn(seed, tmp_path)
    dice = setup.dice
    work = [[";;".join(dice.sample(HEALTHY, dice.randint(1, 3))) for _ in range(4)] for _ in "abc"]
    modes = [dice.choice(["default", "auto_edit", "yolo"]) for _ in work]
    permission = dice.choice(["allow", "allow", "deny"])

    async def model(turn):
        await directives(turn)
        await turn.say("That is all.")

    async def outcomes(direct):
        async def converse(number):
            session = await editor.new_session()
            await editor.set_mode(modes[number], session)
            for text in work[number]:
                reply = await editor.prompt(text, session)
                found[number].append((text, reply.text, reply.thoughts, reply.stop_reason))
            assert editor.seen(session).notices == []

        found = [[] for _ in work]
        async with setup.simulate(model, direct) as editor, trio.open_nursery() as nursery:
            editor.permission = permission
            for number in range(len(work)):
                nursery.start_soon(converse, number)
        return found, len(editor.agent.prompts), len(editor.agent.starts)

    assert await outcomes(direct=False) == await outcomes(direct=True)


async def kernel_traffic(dice):
    """What a defective kernel and its editor say to each other, as (from the editor, frame)."""
    async with simulate(agent=Kernel(dice.choice(["1.5", "1.2.1"]))) as editor:
        await editor.set_mode("yolo" if dice.random() < 0.3 else "default")
        for work in dice.sample(HEALTHY, 3) + dice.sample(ODD[:7], 3) + dice.sample(FAILING[:6], 2):
            reply = editor.prompt(work)
            await trio.sleep(dice.choice([0.5, 6]))
            editor.cancel()
            await reply
        await editor.load()
        await editor.request("session/list")
    inbound = [crossing for crossing in editor.traffic.crossings if crossing.inbound]
    return [(crossing.side.name == "CLIENT", dict(crossing.frame.body)) for crossing in inbound[2:]]


def misshapen(value, dice, inner=False):
    """`value`, with one of its parts replaced by something of another type or left out."""
    if not (isinstance(value, dict | list) and value) or (inner and dice.random() < 0.2):
        return dice.choice([None, 7, "text", [], {}, [None], True, 2**70])
    changed = value.copy()
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.15:
        del changed[key]
    else:
        changed[key] = misshapen(value[key], dice, inner=True)
    return changed


@pytest.mark.parametrize(("name", "version"), [("other", 1), ("other", 2), ("antigravity-acp", 2)])
@pytest.mark.parametrize("seed", range(SEEDS // 8))
@on_mock_clock
async def test_every_byte_passes_on_another_agent_or_protocol(seed, name, version):
    dice = random.Random(seed)
    traffic = await kernel_traffic(dice)
    # Version 2 has `info` and `capabilities` where version 1 has `agentInfo` and the like.
    info = "agentInfo" if version == 1 else "info"
    agent = ScriptedAgent()
    agent.results = {"initialize": {"protocolVersion": version, info: {"name": name}}}
    async with simulate(*fixes(INSTALLED), agent=agent, start=False) as editor:
        await editor.request("initialize", {"protocolVersion": version})
        for from_editor, frame in traffic:
            sender, receiver = (editor, agent) if from_editor else (agent, editor)
            editor.permission = None
            key = next(key for key in ("params", "result", "error") if key in frame)
            if key != "error" and frame[key] and dice.random() < 0.25:
                frame[key] = misshapen(frame[key], dice)
            line = json.dumps(frame, separators=(" , ", " : ")).encode()
            before = len(receiver.received_lines), len(sender.received_lines)
            sender.write(line + b"\n")
            await editor.idle()
            assert receiver.received_lines[before[0] :] == [line]
            assert sender.received_lines[before[1] :] == []


# That one directive would fail its own retry too, which no real checkpoint does.
@pytest.mark.parametrize("work", [work for work in FAILING if work != "fail checkpoint"])
@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
@on_mock_clock
async def test_all_fixes_together_report_each_failure_and_cure_it(profile, work, tmp_path):
    setup = Setup(random.Random(), set(INSTALLED), profile, tmp_path, {})
    async with setup.simulate(directives) as editor:
        await editor.prompt("Hello.")
        reply = await editor.prompt(work)
        assert (reply.text, bool(reply.error)) == ("", True)
        assert (await editor.prompt("Again.")).text == "Again."
