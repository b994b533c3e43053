"""The page in Chromium. `engine.jsonl` is from tests/engine/test_inspector_on_engine.py."""

import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import attrs
import pytest
import trio
from click.testing import CliRunner

from agyproxy import AgentMessageChunk, Forward, Middleware, Place, Prompt, PromptResult, on
from agyproxy.bus import chain, requests
from agyproxy.cli.inspect import command
from agyproxy.recording import Recorder, RecordingFile
from agyproxy.testing import AGYPROXY, ScriptedAgent, run_on_mock_clock, simulate, simulation
from tests.recording.browser import chromium
from tests.recording.stages import Quiet

SAMPLE = Path(__file__).with_name("version-1.jsonl")
ENGINE = SAMPLE.with_name("engine.jsonl")


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not program or sys.platform == "win32":
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH, and POSIX")
    with chromium(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    shared_browser.resize(1280)
    yield shared_browser
    assert not shared_browser.seen("Runtime.exceptionThrown")
    assert not shared_browser.seen("Log.entryAdded")
    assert len(shared_browser.seen("Network.requestWillBeSent")) == 1


def inspect(*arguments):
    command = [*AGYPROXY, "inspect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture
def show(browser, tmp_path):
    def show(recording):
        if not isinstance(recording, Path):
            recording = written(tmp_path / "made.jsonl", recording)
        page = tmp_path / "page.html"
        CliRunner().invoke(command, [str(recording), "-o", str(page)], catch_exceptions=False)
        browser.open(page)

    return show


@pytest.fixture
def record(show, tmp_path, monkeypatch):
    """Play a scene between an editor and an agent, and open its recording."""

    def record(scene, *middleware, agent=None):
        def proxy(middleware, launch, **arguments):
            del arguments["observer"]
            return Recorder(RecordingFile(path).append).proxy(
                middleware, launch=launch, **arguments
            )

        async def play():
            async with simulate(*middleware, agent=agent, allow_faults=True) as editor:
                await scene(editor)

        path = tmp_path / "r.jsonl"
        monkeypatch.setattr(simulation, "Proxy", proxy)
        run_on_mock_clock(play)
        show(path)

    return record


def update(kind, session="s", **members):
    members["sessionUpdate"] = kind
    return {"method": "session/update", "params": {"sessionId": session, "update": members}}


def chunk(text, session="s", **members):
    return update("agent_message_chunk", session, content={"type": "text", "text": text}, **members)


def prompt(text, id=1, session="s"):
    params = {"sessionId": session, "prompt": [{"type": "text", "text": text}]}
    return passing({"id": id, "method": "session/prompt", "params": params}, "editor")


def ended(id=1, reason="end_turn"):
    return passing({"id": id, "result": {"stopReason": reason}})


def passing(frame, sender="agent"):
    yield {"event": "received", "peer": sender, "frame": frame}
    yield {"event": "sent", "peer": "editor" if sender == "agent" else "agent", "frame": frame}


def written(path, events):
    header = SAMPLE.read_text("utf-8").partition("\n")[0]
    common = {"run": json.loads(header)["run"], "t": 1}
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(json.dumps(common | event) + "\n" for event in events)
    return path


def many_turns(count, failed=None):
    for n in range(count):
        yield from prompt(f"Question {n}?", n)
        yield from passing(chunk(f"Answer {n}."))
        yield from ended(n, "refusal" if n == failed else "end_turn")


def saying(*chunks):
    async def scene(editor):
        reply = editor.prompt("Go.")
        request = await editor.agent.next("session/prompt")
        for each in chunks:
            editor.agent.say(each)
        editor.agent.end_turn(request)
        await reply

    return scene


def text_fix():
    return pytest.importorskip("antigravity_fix_text").Text()


def replacing(name, old, new, place=Place.TURN):
    class Replace(Middleware):
        @on
        def spell(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
            return chunk.with_text(chunk.text.replace(old, new))

    Replace.name, Replace.place = name, place
    return Replace()


def test_a_version_1_recording_opens_whole(browser, show):
    show(SAMPLE)
    assert "2026" in browser.texts("nav .run")[0]
    assert browser.texts("nav .session") == ["think Which way? ;; say It goes a → b."]
    assert len(browser.texts("nav .turn")) == 5
    assert browser.in_view("article.turn")[0].startswith("Turn 4failed")
    assert browser.texts(".thought del[data-by=quiet]") == ["Which way?"]
    assert browser.texts(".reply ins[data-by=arrows]") == ["->"]
    assert "Be brief." in browser.texts(".prompt ins[data-by=brief]")[0]
    assert "RAW WS MSG" in browser.texts(".exit.problem pre")[0]
    browser.click("button", "Frames")
    assert browser.texts("#count") == ["42 of 42 frames"]
    assert times_of(browser, "brief")[0] == "5"


def test_a_session_on_the_real_engine(browser, show):
    show(ENGINE)
    assert browser.texts("nav .turn.problem") == ["✗ 3. Now commit it."]
    assert "credits are depleted" in browser.in_view(".answer.problem")[0]
    command, edit = browser.texts("article.tool")
    assert browser.texts("article.tool.problem") == [command]
    assert all(each in command for each in ("exit code 1", "answered in the editor", "Output6.28"))
    assert browser.texts(".tool .minus") == ["-    return math.pi * r"]
    assert browser.texts(".tool .plus") == ["+    return math.pi * r**2"]
    assert "answered in the editor" in edit
    assert "π" in "".join(browser.texts(".reply ins"))
    assert "invalid output" in browser.texts("del[data-by=empty-turns]")[0]
    assert "held by text" in browser.texts(".badge")
    browser.enter("search", "area of a circle")
    assert browser.texts("mark") == ["area of a circle"]


def test_a_streamed_reply_is_read_and_searched_whole(browser, record):
    record(saying("The qui", "ck brown\nf", "ox, the quick", " brown fox."), agent=ScriptedAgent())
    assert browser.texts(".reply .text") == ["The quick brown\nfox, the quick brown fox."]
    browser.enter("search", "QUICK brown fox")
    assert browser.texts("mark") == ["quick brown\nfox", "quick brown fox"]
    browser.press("n")
    assert browser.texts("mark.current, #count") == ["2 of 2", "quick brown fox"]
    browser.click("button", "Frames")
    assert len(browser.texts(".frame")) == 4


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_one_formula_in_a_long_paragraph(browser, record, size):
    text = "Some words, and more. " * 9 + "So $\\alpha$ it is. " + "还有别的话。" * 9
    chunks = [text[n : n + size] for n in range(0, len(text), size)]
    record(saying(*chunks), text_fix(), agent=ScriptedAgent("antigravity-acp"))
    assert browser.texts(".reply del") == ["$\\alpha$"]
    assert browser.texts(".reply ins[data-by=text]") == ["\N{GREEK SMALL LETTER ALPHA}"]
    for phrase in ("So $\\alpha$ it", "So \N{GREEK SMALL LETTER ALPHA} it"):
        browser.enter("search", phrase)
        assert browser.texts("#count") == ["1 of 1"]


def test_no_word_of_a_removed_passage_passes_for_the_replys(browser, show):
    before, after = chunk("This is a leak, a long one. So $a \\le b$."), chunk("So a ≤ b.")
    edit = {"event": "edited", "by": "x", "toward": "editor", "before": before, "after": [after]}
    show([*prompt("Go."), next(passing(before)), edit, list(passing(after))[1], *ended()])
    assert browser.texts("del") == ["This is a leak, a long one. ", "$", "\\le", "$"]
    assert browser.texts("ins") == ["≤"]


def edited_to(before, after):
    edit = {"event": "edited", "by": "x", "toward": "editor", "before": before, "after": [after]}
    return [next(passing(before)), edit, list(passing(after))[1]]


def test_a_passage_removed_from_the_end_is_one_mark(browser, show):
    edit = edited_to(chunk("So $y$.A leak. Its end>"), chunk("So y."))
    show([*prompt("Go."), *edit, *ended()])
    assert browser.texts("del") == ["$", "$", "A leak. Its end>"]


def test_an_added_line_break_can_be_seen(browser, show):
    show([*prompt("Go."), *edited_to(chunk("Half"), chunk("Half\n")), *ended()])
    assert browser.run("getComputedStyle(main.querySelector('ins'), '::before').content") == '"↵"'


def test_message_ids_do_not_bury_other_edits(browser, show):
    only_id = edited_to(chunk("one "), chunk("one ", messageId="m1"))
    text_too = edited_to(chunk("two"), chunk("2", messageId="m1"))
    show([*prompt("Go."), *only_id, *text_too, *ended()])
    browser.click("button", "Frames")
    assert browser.texts(".frame .badge") == ["changed by x"]
    browser.click("summary", "one ")
    assert browser.texts(".frame :is(h5, ins)") == ["named by x", "m1"]
    browser.enter("show", browser.run("document.all.show.options[1].value"))
    assert browser.texts(".frame .excerpt") == ["two"]


def test_a_silent_command_has_no_output_and_is_found_by_its_exit_code(browser, show):
    raw = {"commandLine": "false", "exitCode": 1, "combinedOutput": ""}
    show([*prompt("Go."), *passing(update("tool_call", toolCallId="a", rawOutput=raw)), *ended()])
    assert browser.texts(".tool pre") == []
    browser.enter("search", "exit code 1")
    assert browser.texts("mark.current, #count") == ["1 of 1", "exit code 1"]


def test_tab_starts_in_the_turn_in_view(browser, show):
    show(many_turns(40, failed=20))
    for key, question in [("Escape", "Question 20?"), ("j", "Question 21?")]:
        browser.press(key)
        browser.press("Tab")
        assert question in browser.run("document.activeElement.closest('article').textContent")


def test_a_notice_that_waited_and_became_chat_is_one_message(browser, record):
    record(lambda editor: editor.prompt("say ```\nthink hm"), Quiet())
    assert browser.texts(".notice ins[data-by=quiet]") == ["A thought was hidden."]
    assert browser.texts(".notice :is(del, .note)") == []
    assert "hidden" not in "".join(browser.texts(".reply"))


def test_each_change_has_the_name_of_its_own_middleware(browser, record):
    both = replacing("spelling", "colour", "color"), replacing("emoji", "😀", "🙂", Place.EDITOR)
    record(saying("A colourful 😀 day."), *both, agent=ScriptedAgent())
    assert browser.texts("del[data-by=spelling]") == ["u"]
    assert browser.texts("del:not([data-by]), ins[data-by=emoji]") == ["😀", "🙂"]


class Holding(Middleware):
    @on
    def wait(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        self.hold(chunk, at_most=60)


@pytest.mark.parametrize("make", [text_fix, Holding])
def test_text_that_was_only_held(browser, record, make):
    holder = make()
    record(
        saying("It costs ", "$", "x or ", "$", ""), holder, agent=ScriptedAgent("antigravity-acp")
    )
    assert browser.texts(".reply .text") == ["It costs $x or $"]
    assert browser.texts(".reply :is(.badge, del, ins)") == [f"held by {holder.name}"]
    browser.click(".reply a", "frames")
    assert not [each for each in browser.texts(".frame .badge") if "dropped" in each]


def test_a_reply_stays_whole_when_its_chunks_get_an_id_after_one_is_dropped(browser, record):
    class Drops(Middleware):
        @on
        def drop(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
            return None if chunk.text == "two " else chunk

    class Names(Middleware):
        place = Place.EDITOR

        @on
        def name_it(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
            return attrs.evolve(chunk, message_id="1")

    record(saying("one ", "two ", "three"), Drops(), Names(), agent=ScriptedAgent())
    assert browser.texts(".reply :is(.badge, .text, del)") == [
        "changed by drops",
        "one two three",
        "two ",
    ]


def test_an_added_prompt_and_the_answer_that_it_consumed(browser, record):
    class Again(Middleware):
        place = Place.FOLLOW_UP

        @on
        async def go(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
            await forward(request)
            return await forward(request.follow_up("say Again."))

    record(lambda editor: editor.prompt("say Once."), Again())
    assert browser.texts(".prompt h5") == ["You", "Prompt added by again"]
    consumed, final = browser.texts(".answer")
    assert "never reached the editorconsumed by again" in consumed
    assert final.startswith("Ended: end_turn")
    browser.click(".answer a", "1 frame")
    assert browser.texts(".frame .way") == ["agent"]


@pytest.mark.parametrize("queued", [False, True])
def test_each_reply_is_under_its_own_prompt(browser, record, queued):
    async def scene(editor):
        agent = editor.agent
        editor.prompt("First?")
        first = await agent.next("session/prompt")
        agent.say("One ")
        await editor.idle()
        second = editor.prompt("Second?")
        await editor.idle()
        agent.say("and its rest.")
        agent.end_turn(first)
        request = await agent.next("session/prompt")
        agent.say("Two.")
        agent.end_turn(request)
        await second

    class Queue(Middleware):
        lock = trio.Lock()

        @on
        async def go(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
            async with self.lock:
                return await forward(request)

    record(scene, *[Queue()] * queued, agent=ScriptedAgent())
    assert browser.texts(".text") == ["First?", "One and its rest.", "Second?", "Two."]


def test_a_tool_call_is_one_thing(browser, show):
    def call(id, kind="tool_call_update", **members):
        return passing(update(kind, toolCallId=id, **members))

    def printed(data):
        return call("a", _meta={"terminal_output": {"terminal_id": "a", "data": data}})

    options = [{"optionId": "no", "name": "Reject", "kind": "reject_once"}]
    asking = {"sessionId": "s", "toolCall": {"toolCallId": "b"}, "options": options}
    lines = "".join(f"line {n}\n" for n in range(50))
    diff = {"type": "diff", "path": "/a.py", "oldText": lines}
    diff["newText"] = lines.replace("line 20", "twenty")
    form = {"sessionId": "s", "message": "Which?", "requestedSchema": {"properties": {"x": {}}}}
    show(
        [
            *prompt("Go."),
            *call("a", "tool_call", title="make", content=[{"type": "terminal"}]),
            *call("b", "tool_call", title="Edit a.py", content=[diff]),
            *passing({"id": 1, "method": "session/request_permission", "params": asking}),
            *printed("\x1b[31mone\x1b[0m\r\n"),
            *passing({"id": 1, "result": {"outcome": {"optionId": "no"}}}, "editor"),
            *printed('"two"\r\n'),
            *call("b", status="failed", content=[]),
            *call("a", status="completed", _meta={"terminal_exit": {"exit_code": 0}}),
            *passing({"id": 2, "method": "elicitation/create", "params": form}),
            *passing({"id": 2, "result": {"action": "accept", "content": {"x": "Red"}}}, "editor"),
            *passing(chunk("One.", messageId="1")),
            *passing(chunk("Two.", messageId="2")),
            *ended(),
        ]
    )
    assert browser.texts(".tool:not(.problem) pre") == ['one\n"two"']
    assert browser.texts(".tool.problem h5") == ["Edit a.py"]
    assert browser.texts(".tool.problem pre")[0].startswith("Reject, answered in the editor")
    assert browser.texts(".minus, .plus") == ["-line 20", "+twenty"]
    assert len(browser.texts(".tool pre div")) == 10
    assert browser.texts(".form pre")[-1] == "accept, answered in the editor\nx: Red"
    assert browser.texts(".reply .text") == ["One.", "Two."]


def times_of(browser, name):
    browser.click("button", "Times")
    cells = browser.texts("td")
    return cells[cells.index(name) :][1:4]


@pytest.mark.parametrize(("before", "after"), [(0.2, 0), (0, 0.2), (0.05, 0.15)])
def test_times_are_per_call(browser, record, monkeypatch, before, after):
    class Slow(Middleware):
        @on
        async def go(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
            await trio.sleep(before)
            result = await forward(request)
            await trio.sleep(after)
            return result

    async def scene(editor):
        for _ in range(3):
            await editor.prompt("sleep 5")

    for module in (chain, requests):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=trio.current_time))
    record(scene, Slow())
    assert times_of(browser, "slow") == ["3", "200.000", "200.000"]


def test_times_are_per_call_where_each_half_was_recorded(browser, show):
    events = list(many_turns(3))
    for turn in range(3):
        events[6 * turn + 1]["took"] = {"slow": [150_000]}
        events[6 * turn + 5]["took"] = {"slow": [50_000]}
    show(events)
    assert times_of(browser, "slow") == ["3", "200.000", "200.000"]


def test_a_crash_between_turns_and_an_exception_in_one(browser, record):
    class Faulty(Middleware):
        @on
        def divide(self, chunk: AgentMessageChunk) -> None:
            assert "bad" not in chunk.text

    async def scene(editor):
        await editor.prompt("say fine")
        await editor.prompt("say bad")
        editor.agent.crash(3)
        await trio.sleep(5)

    record(scene, Faulty())
    for control, value in [("show", "problems"), ("by", "faulty")]:
        browser.enter(control, value)
        assert browser.texts(".prompt .text") == ["say bad"]
        assert browser.texts(".exception h5") == ["faulty raised AssertionError in divide"]
    assert "Faulty.divide" in browser.texts(".exception pre")[0]
    browser.back()
    assert browser.texts("h4") == ["Turn 2", "Between turns"]
    assert browser.texts(".exit h5") == ["The agent exited with status 3"]
    assert browser.texts(".exit pre")[0]


def test_half_a_screen(browser, show):
    browser.resize(640, 5000)
    show(ENGINE)
    assert browser.in_view(".badge") == browser.texts(".badge") != []
    assert browser.run("main.scrollWidth <= main.clientWidth && main.clientWidth > 600")
    browser.click("button", "Turns")
    assert browser.run("outline.clientHeight > 0")
    browser.click("button", "Frames")
    browser.enter("by", "text")
    assert browser.in_view(".badge") == browser.texts(".badge") != []


def test_keys(browser, show):
    show(many_turns(300, failed=150))
    assert browser.in_view("h4")[0] == "Turn 151"
    browser.press("j")
    assert browser.in_view("h4")[0] == "Turn 152"
    for _ in range(10):
        before = browser.in_view("h4, .text")
        browser.press("PageDown")
        after, drawn = browser.in_view("h4, .text"), browser.texts("h4, .text")
        assert 0 < drawn.index(after[0]) - drawn.index(before[0]) <= len(before)
    browser.press("End")
    assert browser.in_view(".reply .text")[-1] == "Answer 299."
    browser.press("Home")
    assert browser.in_view("h4")[0] == "Turn 1"
    for key in ["/", *"answer 29", "Enter"]:
        browser.press(key)
    assert browser.texts("#count") == ["2 of 11"]
    assert browser.in_view(".text:has(.current)") == ["Answer 290."]


def test_back_restores_the_place_and_the_filters(browser, show):
    show(many_turns(100, failed=50))
    browser.enter("show", "problems")
    assert browser.texts("h4") == ["Turn 51"]
    browser.click(".reply a", "1 frame")
    assert '"text": "Answer 50."' in browser.texts(".frame pre")[0]
    browser.back()
    assert (browser.run("document.all.show.value"), browser.texts("h4")) == (
        "problems",
        ["Turn 51"],
    )
    browser.back()
    assert (browser.run("document.all.show.value"), browser.in_view("h4")[:2]) == (
        "",
        ["Turn 51", "Turn 52"],
    )


def test_recorded_text_stays_text(browser, show, tmp_path):
    text = '</script><!--<script><img src=x onerror="document.title=1"> $data "q" \u202egnp.exe'
    edit = {"by": text, "toward": "editor", "before": chunk(text, text)}
    events = [
        *prompt(text, session=text),
        *passing({"method": text, "params": ["\ud800", float("nan"), 2**70]}),
        *passing(update("tool_call", text, toolCallId=[], title=text, content=5, rawOutput=[1])),
        {"event": "edited", **edit, "after": [chunk(text * 2, text)], "took": {text: [1]}},
        {"event": "failed", "by": text, "error": text},
    ]
    show(written(tmp_path / "<img src=x>\u202e.jsonl", events))
    assert browser.texts("h1") == ["<img src=x>U+202E.jsonl"]
    assert browser.texts(".prompt .text") == [text.replace("\u202e", "U+202E")]
    for view in ("Conversation", "Times", "Frames"):
        browser.click("button", view)
        browser.run("document.querySelectorAll('summary').forEach(each => each.click())")
        assert browser.texts("img") == []
        assert "\u202e" not in browser.run("document.body.textContent")
    assert str(2**70) in "".join(browser.texts("pre"))


PEAK = """
import atexit, re, runpy
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
runpy.run_module("agyproxy", run_name="__main__")
"""


def peak_memory(recording):
    command = [sys.executable, "-c", PEAK, "inspect", recording]
    return int(subprocess.check_output(command).split()[-1]) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_messages_in_proportionate_memory(browser, tmp_path):
    # The bound is on growth, so it holds at any size. The full 100,000 messages take long.
    turns = 1000 if os.environ.get("CI") else 100
    pieces = [e for n in range(98) for e in passing(chunk(f"piece @.{n} ".ljust(48, "x")))]
    path = written(tmp_path / "large.jsonl", [*prompt("Question @?", "@"), *pieces, *ended("@")])
    base = peak_memory(path)
    header, turn = path.read_text().split("\n", 1)
    path.write_text(header + "\n" + "".join(turn.replace("@", str(n)) for n in range(turns)))
    assert base < 60e6
    assert peak_memory(path) - base < 2 * path.stat().st_size
    browser.open(path.with_suffix(".html"))
    browser.enter("search", "xxPIECE 54.21")
    assert browser.in_view("mark") == ["xxpiece 54.21"]
    browser.enter("search", "")
    browser.click("button", "Frames")
    browser.press("End")
    assert browser.texts("#count") == [f"{turns * 100:,} of {turns * 100:,} frames"]
    assert f"piece {turns - 1}.97" in browser.in_view(".frame")[-2]
    assert browser.run("document.querySelectorAll('*').length") < 3000


def test_the_page_is_private_and_replaces_only_a_page(tmp_path):
    copy = shutil.copy(SAMPLE, tmp_path / "r.jsonl")
    assert [inspect(copy).returncode for _ in range(2)] == [0, 0]
    assert sys.platform == "win32" or copy.with_suffix(".html").stat().st_mode & 0o777 == 0o600
    assert "is no page of ours" in inspect(copy, "--output", copy).stderr
    assert copy.read_bytes() == SAMPLE.read_bytes()
