"""Several proxies in one test, each with its own kernel, around one real folder."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest
import trio

from agyproxy import UserError
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_admission import Admission, ledger

profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")


@pytest.fixture(autouse=True)
def folder(scratch_home, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", str(scratch_home))
    monkeypatch.setattr(ledger, "now", trio.current_time)
    return scratch_home / "admission"


def queue(**options):
    return Admission.configured(**{"enabled": True, "seats": 1, "start_interval": 0} | options)


@contextlib.asynccontextmanager
async def editors(count, profile="1.5", **options):
    async with contextlib.AsyncExitStack() as stack:
        proxies = [simulate(queue(**options), agent=Kernel(profile)) for _ in range(count)]
        yield [await stack.enter_async_context(proxy) for proxy in proxies]


async def send(editor, text, session=""):
    reply = editor.prompt(text, session)
    await editor.idle()
    return reply


async def seconds(*replies):
    return [round((await reply).seconds) for reply in replies]


@profiles
@on_mock_clock
async def test_problem_and_left_alone_when_off_all_turns_run_at_once(profile, folder):
    async with editors(3, profile, enabled=False) as everyone:
        assert await seconds(*[await send(each, "sleep 5") for each in everyone]) == [5, 5, 5]
        assert [each.name for each in everyone[0].proxy.active] == ["recovery"]
    assert not list(everyone[0].traffic.made_or_changed())
    assert not folder.exists()


def test_nothing_more_is_imported_when_off():
    code = (
        "import sys, agyproxy.cli, trio; before = set(sys.modules);"
        "from antigravity_fix_admission import Admission; trio.run(Admission().start);"
        "of_trio = ('trio', 'sniffio', 'encodings');"
        "print(*[m for m in set(sys.modules) - before if not m.startswith(of_trio)])"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert imported.split() == ["antigravity_fix_admission"]


@profiles
@on_mock_clock
async def test_left_alone_a_turn_that_need_not_wait(profile):
    async with editors(1, profile) as [editor]:
        for _ in range(2):
            reply = await editor.prompt("hello")
            assert (reply.text, reply.notices, reply.seconds) == ("hello", [], 0)
    assert not list(editor.traffic.made_or_changed())


@profiles
@pytest.mark.parametrize("seed", range(3))
@on_mock_clock
async def test_seats_are_shared_in_order_and_each_waiter_sees_its_place(profile, seed):
    async with editors(4, profile) as everyone:
        replies = [await send(each, "sleep 8") for each in everyone]
        assert await seconds(*replies) == pytest.approx([8, 16, 24, 32], abs=1)
    assert replies[0].notices == []
    assert replies[1].notices == [
        "Waiting, because all seats are taken. You are number 1 in the queue."
    ]
    assert [notice.split("number ")[1][0] for notice in replies[3].notices] == ["3", "2", "1"]


@on_mock_clock
async def test_starts_are_spaced():
    async with editors(3, seats=8, start_interval=2) as everyone:
        assert await seconds(*[await send(each, "sleep 9") for each in everyone]) == [9, 11, 13]


@pytest.mark.parametrize(("first", "wait"), [("sleep 3 ;; say a ;; sleep 50", 3), ("sleep 50", 30)])
@on_mock_clock
async def test_a_start_lasts_until_the_first_output(first, wait):
    async with editors(2, seats=8, starts=1) as (one, two):
        running = await send(one, first)
        assert await seconds(two.prompt("hello")) == [wait]
        await running


@on_mock_clock
async def test_an_agent_without_a_seat_goes_first():
    async with editors(2, seats=2) as (busy, quiet):
        replies = [
            await send(busy, f"sleep {length}", await busy.new_session()) for length in (20, 4, 4)
        ]
        assert await seconds(await send(quiet, "sleep 4"), *replies) == [8, 20, 4, 12]


@on_mock_clock
async def test_processes_of_one_paseo_agent_count_as_one(monkeypatch):
    async with editors(1, seats=2) as [other]:
        monkeypatch.setenv("PASEO_AGENT_ID", "agent-1")
        async with editors(3, seats=2) as same:
            replies = [await send(e, f"sleep {n}") for e, n in zip(same, (20, 4, 4), strict=True)]
            assert await seconds(await send(other, "sleep 4"), *replies) == [8, 20, 4, 12]


@profiles
@on_mock_clock
async def test_a_waiter_can_cancel_close_or_time_out_and_nothing_is_sent(profile):
    async with editors(5, profile, queue_timeout=10) as (holder, *others, last):
        running = await send(holder, "sleep 12")
        cancelled, closed, late = [await send(each, "never") for each in others]
        others[0].cancel()
        await others[1].close_session()
        assert [(await each).stop_reason for each in (cancelled, closed)] == ["cancelled"] * 2
        assert (await late).error["data"] == {"kind": "queue_timeout"}
        assert await seconds(cancelled, late, last.prompt("hello"), running) == [0, 10, 2, 12]
        assert not any(each.agent.prompts for each in others)


@profiles
@pytest.mark.parametrize("as_error", [False, True])
@pytest.mark.parametrize(
    ("failure", "wait"),
    [("capacity", 30), ("demand", 30), ("quota", 0), ("exhausted", 0), ("api-key", 0)],
)
@on_mock_clock
async def test_only_an_overload_cools_a_model_down(profile, as_error, failure, wait):
    more = [pytest.importorskip("antigravity_fix_errors").Errors()] if as_error else []
    async with (
        simulate(queue(), *more, agent=Kernel(profile)) as failing,
        editors(2, profile) as (same_model, other_model),
    ):
        other = "gemini-3.1-pro" if profile == "1.5" else "gemini-pro-agent"
        await other_model.set_option("model", other)
        await failing.prompt(f"fail {failure}")
        replies = [await send(each, "hello") for each in (same_model, other_model)]
        assert await seconds(*replies) == [wait, 0]


@on_mock_clock
async def test_talk_of_an_overload_is_none_and_a_cooldown_is_never_shortened():
    async with editors(1, seats=2) as [long], editors(1, seats=2, cooldown=1) as [short]:
        await long.prompt("say Error 503 means MODEL_CAPACITY_EXHAUSTED.")
        replies = [await send(short, "sleep 1 ;; fail capacity"), await send(long, "fail capacity")]
        assert await seconds(*replies) == [1, 0]
        assert await seconds(short.prompt("hello")) == [29]


@profiles
@on_mock_clock
async def test_a_crash_frees_the_seat_and_the_queue_outlives_the_restart(profile):
    async with editors(2, profile) as (one, two):
        lost, waiting = await send(one, "sleep 100"), await send(two, "sleep 5")
        await one.kill_agent()
        assert (await lost).error["data"]["kind"] == "agent_exited"
        assert await seconds(await send(one, "hello"), waiting) == [5, 5]


@on_mock_clock
async def test_a_seat_is_held_while_the_kernel_ignores_a_cancel():
    cancel = pytest.importorskip("antigravity_fix_cancel").CancelFix()
    async with simulate(queue(), cancel) as deaf, editors(1) as [other]:
        running, waiting = await send(deaf, "deaf 9"), await send(other, "hello")
        deaf.cancel()
        assert await seconds(running, waiting) == [1, 9]


@on_mock_clock
async def test_prompts_of_one_session_share_a_seat_and_keep_their_order():
    async with editors(1) as [holder], simulate(queue(), agent=ScriptedAgent()) as editor:
        editor.agent.results["session/prompt"] = {"stopReason": "end_turn"}
        await send(holder, "sleep 3")
        assert await seconds(*[editor.prompt(text) for text in "abc"]) == [3, 3, 3]
    prompts = editor.agent.messages("session/prompt")
    assert [each["params"]["prompt"][0]["text"] for each in prompts] == ["a", "b", "c"]


@on_mock_clock
async def test_the_kernels_own_commands_need_no_seat():
    async with editors(2) as (holder, other):
        running = await send(holder, "sleep 5")
        assert await seconds(other.prompt("/usage"), running) == [0, 5]


@on_mock_clock
async def test_the_strictest_limits_of_those_who_take_part_hold():
    async with editors(1) as [strict], editors(2, seats=8) as generous:
        replies = [await send(each, "sleep 5") for each in (strict, *generous)]
        assert await seconds(*replies) == [5, 10, 10]


@on_mock_clock
async def test_a_suspended_waiter_is_passed_over(folder):
    async with editors(2) as (one, two):
        running, waiting = await send(one, "sleep 1"), await send(two, "hello")
        stored = json.loads((folder / "queue.json").read_text())
        stored["queue"]["tickets"][1]["id"] = "suspended"
        await running
        await waiting
        await one.idle()
        del stored["queue"]["tickets"][0]
        (folder / "queue.json").write_text(json.dumps(stored))
        assert await seconds(one.prompt("hello")) == [4]


@posix
@on_mock_clock
async def test_no_prompt_is_stored_and_all_is_private_and_swept(folder):
    async with editors(2) as everyone:
        (folder / "killed.alive").touch()
        replies = [await send(each, "sleep 2 ;; say confidential") for each in everyone]
        files = list(folder.iterdir())
        assert not any(b"confidential" in file.read_bytes() for file in files)
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        await seconds(*replies)
    assert sorted(file.name for file in folder.iterdir()) == ["queue.json", "queue.lock"]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2}', '{"format": 1, "written_at": 0, "queue": {"tickets": [1]}}']
)
@on_mock_clock
async def test_a_queue_that_cannot_be_read_fails_closed_while_it_is_in_use(folder, text):
    async with editors(2) as (one, _):
        (folder / "queue.json").write_text(text)
        assert (await one.prompt("hello")).error["data"] == {"kind": "queue_broken"}
        assert not one.agent.prompts
    async with editors(1) as [alone]:
        assert (await alone.prompt("hello")).text == "hello"


@posix
@pytest.mark.parametrize("recreated", [False, True])
@on_mock_clock
async def test_a_deleted_folder_fails_closed(folder, recreated):
    async with editors(1) as [editor]:
        shutil.rmtree(folder)
        if recreated:
            folder.mkdir()
        assert (await editor.prompt("hello")).error["data"] == {"kind": "queue_broken"}


@on_mock_clock
async def test_times_from_before_a_reboot_are_dropped(folder):
    folder.mkdir(0o700)
    old = {"tickets": [], "last_start": 1e6, "cooling": {}}
    (folder / "queue.json").write_text(json.dumps({"format": 1, "written_at": 1e6, "queue": old}))
    async with editors(1) as [editor]:
        assert await seconds(editor.prompt("hello")) == [0]


@on_mock_clock
async def test_another_protocol_version_is_refused():
    agent = ScriptedAgent()
    agent.results["initialize"]["protocolVersion"] = 2
    async with simulate(queue(), agent=agent) as editor:
        assert "version 1 only" in (await editor.prompt("hello")).error["message"]


def configured():
    settings = Settings.gather(only=["admission"])
    return settings.instantiate(settings.plugins["admission"])


def test_paseos_variables(monkeypatch, tmp_path):
    assert configured().options == Admission.Options(False, 8, 8, 2, 1800, 30, None)
    for name, value in {
        "ENABLED": "true",
        "MAX_ACTIVE_TURNS": "3",
        "MAX_CONCURRENT_STARTS": "2",
        "MIN_START_INTERVAL_MS": "2500",
        "QUEUE_TIMEOUT_MS": "1",
        "CAPACITY_COOLDOWN_MS": "60000",
    }.items():
        monkeypatch.setenv(f"AGY_ACP_ADMISSION_{name}", value)
    monkeypatch.setenv("AGY_ACP_STATE_DIR", str(tmp_path))
    assert configured().options == Admission.Options(True, 3, 2, 2.5, 0.001, 60, tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENABLED", "maybe"),
        ("MAX_ACTIVE_TURNS", "0"),
        ("MAX_ACTIVE_TURNS", "1_0"),
        ("MAX_CONCURRENT_STARTS", "1.5"),
        ("MIN_START_INTERVAL_MS", "1999"),
        ("QUEUE_TIMEOUT_MS", "1800001"),
        ("CAPACITY_COOLDOWN_MS", "29999"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"AGY_ACP_ADMISSION_{name}", value)
    with pytest.raises(UserError, match=f"AGY_ACP_ADMISSION_{name}"):
        configured()


@posix
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("relative", "absolute"),
        ("missing", "is missing"),
        ("open", "mode 755"),
        ("foreign", "another user"),
        ("agent", "PASEO_AGENT_ID"),
    ],
)
@on_mock_clock
async def test_an_unsafe_set_up_refuses_to_start(fault, message, tmp_path, monkeypatch):
    tmp_path.chmod(0o755 if fault == "open" else 0o700)
    named = {"relative": "state", "missing": tmp_path / "typo"}.get(fault, tmp_path)
    monkeypatch.setenv("AGY_ACP_STATE_DIR", str(named))
    monkeypatch.setenv("AGY_ACP_ADMISSION_ENABLED", "1")
    monkeypatch.setenv("PASEO_AGENT_ID", "../x" if fault == "agent" else "x")
    if fault == "foreign":
        monkeypatch.setattr("os.geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.RaisesGroup(pytest.RaisesExc(UserError, match=message), flatten_subgroups=True):
        async with simulate(configured()):
            pass
    assert not list(tmp_path.iterdir())
