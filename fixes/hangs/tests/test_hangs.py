import json
import math

import pytest
import trio

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import FAILURES
from antigravity_fix_errors import Errors
from antigravity_fix_hangs import Hangs

DONE_CH = "could not find doneCh for checkpoint"
profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
telemetry = pytest.mark.parametrize("telemetry", [True, False])


def remedies(editor):
    """How often a session was resumed, and the kernel restarted."""
    return len(editor.agent.requests("session/resume")), len(editor.agent.starts) - 1


def heard(editor):
    return [prompt.text for prompt in editor.agent.prompts]


def state(turn, name, trajectory=None):
    update = {"trajectoryId": trajectory or turn.prompt.session_id, "state": name}
    return f"RAW WS MSG: {json.dumps({'trajectoryStateUpdate': update})}"


@pytest.fixture
def home(scratch_home):
    """Where a kernel must keep its databases for agyproxy to find them."""
    return scratch_home / ".gemini"


@pytest.fixture(params=["log", "database"])
def witness(request, home):
    """The settings of a kernel that shows its engine's state in one of the two ways."""
    return {"telemetry": True} if request.param == "log" else {"home": home}


@pytest.mark.parametrize("prompt", ["hang harness", "hang quota", "idle"])
@on_mock_clock
async def test_problem_a_turn_is_never_answered(prompt):
    async with simulate() as editor:
        reply = editor.prompt(prompt)
        await trio.sleep(3600)
        assert (reply.result, reply.error) == (None, None)


@pytest.mark.parametrize("prompt", ["fail engine", "fail checkpoint", "forget"])
@on_mock_clock
async def test_problem_every_later_prompt_fails(prompt):
    async with simulate() as editor:
        await editor.prompt(prompt)
        for _ in range(2):
            assert (await editor.prompt("hello")).text != "hello"


@profiles
@telemetry
@pytest.mark.parametrize("with_errors", [False, True])
@pytest.mark.parametrize(
    ("prompt", "kind", "seconds"),
    [
        ("fail engine", "engine_lost", 0),
        ("run make;;fail harness", "engine_lost", 0),
        ("hang engine", "engine_lost", 10),
        ("hang harness", "engine_lost", 10),
        ("hang quota", "quota", 10),
        ("hang model", "model", 10),
    ],
)
@on_mock_clock
async def test_a_fatal_message_ends_the_turn_and_the_session_alone_is_resumed(
    profile, telemetry, with_errors, prompt, kind, seconds
):
    fixes = [Errors(), Hangs()] if with_errors else [Hangs()]
    async with simulate(*fixes, agent=Kernel(profile=profile, telemetry=telemetry)) as editor:
        stuck, other = editor.session_id, await editor.new_session()
        bystander = editor.prompt("sleep 100", other)
        reply = await editor.prompt(prompt, stuck)
        assert (reply.error["data"]["kind"], round(reply.seconds)) == (kind, seconds)
        assert reply.error["data"]["text"] not in reply.text
        assert (await editor.prompt("hello", stuck)).text == "hello"
        assert (await bystander).text == "Awake."
        assert heard(editor) == ["sleep 100", prompt, "hello"]
        assert remedies(editor) == (1, 0)


@on_mock_clock
async def test_an_idle_engine_with_no_answer_is_an_error_not_a_success(witness):
    async with simulate(Hangs(), agent=Kernel(**witness)) as editor:
        await editor.prompt("subagent 1")
        reply = await editor.prompt("run make;;idle")
        assert (reply.text, reply.error["data"]["kind"], round(reply.seconds)) == (
            "Done.",
            "hang",
            10 if witness.get("telemetry") else 15,
        )
        assert (await editor.prompt("hello")).text == "hello"
        assert remedies(editor) == (1, 0)


@pytest.mark.parametrize("log", ["before", "after", "absent"])
@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("words", ["Das Konto ist gesperrt.", FAILURES["engine"]])
@on_mock_clock
async def test_a_failure_that_looks_like_a_quotation_ends_the_turn_and_resumes(
    home, log, answer, words
):
    async def model(turn):
        await turn.say("These are the steps:")
        if words in turn.text:
            await turn.fail(words, log=log, answer=answer)

    async with simulate(Errors(), Hangs(), agent=Kernel(model=model, home=home)) as editor:
        reply = await editor.prompt(f"I got this: {words}")
        assert reply.error["data"]["text"] == words
        assert (await editor.prompt("hello")).stop_reason == "end_turn"
        assert remedies(editor) == (1, 0)


@telemetry
@on_mock_clock
async def test_the_tools_of_a_dead_engine_fail_before_the_answer(telemetry):
    async def dies(turn):
        await turn.background("serve", seconds=math.inf)
        await turn.fail("harness", answer=False)

    async with simulate(Hangs(), agent=Kernel(model=dies, telemetry=telemetry)) as editor:
        reply = await editor.prompt("go")
        assert reply.error["data"]["kind"] == "engine_lost"
        assert [call["status"] for call in reply.tool_calls] == ["failed"]


@on_mock_clock
async def test_a_forgotten_session_is_resumed_with_its_mode_and_the_prompt_sent_again():
    async with simulate(Hangs(), agent=Kernel(profile="1.2.1")) as editor:
        await editor.set_mode("yolo")
        editor.agent.forget(editor.session_id)
        reply = await editor.prompt("hello")
        assert reply.text == "hello"
        assert "will be sent again" in reply.notices[0]
        assert [(p.text, p.mode) for p in editor.agent.prompts] == [("hello", "yolo")]
        assert remedies(editor) == (1, 0)


@on_mock_clock
async def test_a_prompt_is_retried_only_once():
    lost = {
        "code": -32603,
        "message": "Internal error",
        "data": {"details": "Session not found: x"},
    }
    async with simulate(Hangs()) as editor:
        editor.agent.refuse = {"session/prompt": lost}
        assert "Session not found" in (await editor.prompt("hello")).error["message"]
        assert len(editor.agent.requests("session/prompt")) == 2
        editor.agent.refuse = {}
        assert (await editor.prompt("again")).text == "again"
        assert remedies(editor) == (2, 1)


@on_mock_clock
async def test_the_kernel_is_restarted_when_a_resume_did_not_cure():
    async with simulate(Hangs()) as editor:
        for prompt in ("fail engine", "hello", "fail engine"):
            await editor.prompt(prompt)
        assert remedies(editor) == (1, 0)
        assert "restarted" in (await editor.prompt("fail engine")).error["message"]
        assert (await editor.prompt("hello")).text == "hello"
        assert remedies(editor) == (3, 1)


@on_mock_clock
async def test_the_kernel_is_restarted_when_the_resume_itself_hangs():
    async with simulate(Hangs()) as editor:
        await editor.prompt("fail engine")
        editor.agent.delays = {"session/resume": math.inf}
        reply = editor.prompt("hello")
        await trio.sleep(60)
        editor.agent.delays = {}
        assert (await reply).text == "hello"
        assert remedies(editor) == (2, 1)


@on_mock_clock
async def test_quota_and_model_errors_never_restart_or_retry():
    prompts = ["hang quota", "hang quota", "fail model", "fail model", "hang model", "fail quota"]
    async with simulate(Hangs()) as editor:
        for prompt in prompts:
            await editor.prompt(prompt)
        assert heard(editor) == prompts
        assert len(editor.agent.starts) == 1


def stuck_on_checkpoint(*, answer=True, work=False, **settings):
    """A kernel whose first "go" meets the checkpoint error."""

    async def model(turn):
        if turn.text == "go" and len(kernel.starts) == 1:
            if work:
                await turn.run("deploy")
            await turn.fail("checkpoint", answer=answer)
        await turn.stall(float(turn.text) if turn.text.isdigit() else 0)
        await turn.say("Done.")

    return (kernel := Kernel(model=model, **settings))


@profiles
@telemetry
@pytest.mark.parametrize("answer", [True, False])
@on_mock_clock
async def test_the_checkpoint_error_restarts_the_kernel_and_retries(profile, telemetry, answer):
    kernel = stuck_on_checkpoint(answer=answer, profile=profile, telemetry=telemetry)
    async with simulate(Hangs(), agent=kernel) as editor:
        reply = await editor.prompt("go")
        assert (reply.text, reply.stop_reason, len(reply.notices)) == ("Done.", "end_turn", 1)
        assert remedies(editor) == (1, 1)


@on_mock_clock
async def test_no_retry_once_a_tool_has_run():
    async with simulate(Hangs(), agent=stuck_on_checkpoint(work=True)) as editor:
        assert DONE_CH in (await editor.prompt("go")).error["message"]
        assert (await editor.prompt("next")).text == "Done."
        assert heard(editor) == ["go", "next"]


@on_mock_clock
async def test_the_checkpoint_error_in_the_log_alone():
    async def model(turn):
        if len(editor.agent.starts) == 1:
            await turn.stderr(
                f"harness stderr: Agent run failed: executor run failed: {DONE_CH}", level="I"
            )
            await turn.stall()
        await turn.say("Done.")

    async with simulate(Hangs(), agent=Kernel(model=model, telemetry=False)) as editor:
        assert (await editor.prompt("go")).text == "Done."


@on_mock_clock
async def test_the_checkpoint_error_as_an_error_answer():
    async with simulate(Hangs(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent, reply = editor.agent, editor.prompt("go")
        agent.refuse(
            await agent.next("session/prompt"), "Internal error", data={"details": DONE_CH}
        )
        await trio.sleep(1)
        agent.end_turn(await agent.next("session/prompt"))
        assert ((await reply).stop_reason, agent.starts) == ("end_turn", 2)


@on_mock_clock
async def test_a_damaged_database_costs_one_restart_and_the_error_names_the_cure():
    async with simulate(Hangs()) as editor:
        await editor.prompt("crash checkpoint")
        for _ in range(3):
            assert "`sqlite` fix" in (await editor.prompt("hello")).error["message"]
        assert len(editor.agent.starts) == 3


@pytest.mark.parametrize(("other_takes", "waited"), [(20, 20), (500, 60)])
@on_mock_clock
async def test_restart_wait_limits_the_wait_for_other_sessions(other_takes, waited):
    async with simulate(Hangs.configured(restart_wait=60), agent=stuck_on_checkpoint()) as editor:
        other, bystander = editor.session_id, editor.prompt(str(other_takes))
        await editor.new_session()
        reply = await editor.prompt("go")
        assert (reply.text, round(reply.seconds)) == ("Done.", waited)
        if other_takes < 60:
            assert bystander.text == "Done."
        else:
            assert "one of its sessions was stuck" in bystander.error["message"]
        assert (await editor.prompt("next", other)).text == "Done."
        assert heard(editor).count(str(other_takes)) == 1


@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_two_stuck_sessions_share_one_restart(seed):
    async with simulate(Hangs(), agent=stuck_on_checkpoint()) as editor:
        sessions = [editor.session_id, await editor.new_session()]
        for reply in [editor.prompt("go", session) for session in sessions]:
            assert ((await reply).text, round(reply.seconds)) == ("Done.", 0)
        assert remedies(editor) == (2, 1)


@pytest.mark.parametrize("moment", [5, 25, 45, 55], ids=["grace", "wait", "start", "resume"])
@on_mock_clock
async def test_a_cancel_during_a_recovery_gives_one_cancelled_answer(moment):
    async with simulate(Hangs(), agent=stuck_on_checkpoint(answer=False)) as editor:
        editor.prompt("40")
        await editor.new_session()
        editor.agent.delays = {"initialize": 10, "session/resume": 10}
        reply = editor.prompt("go")
        await trio.sleep(moment)
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        assert (await editor.prompt("next")).text == "Done."
        assert heard(editor) == ["40", "go", "next"]


@on_mock_clock
async def test_a_request_of_the_kernel_with_the_prompts_id_does_not_end_the_watch():
    async with simulate(Hangs()) as editor:
        reply = await editor.prompt("run a;;run b;;run c;;run d;;hang harness")
        assert reply.id in [frame["id"] for frame in editor.messages("session/request_permission")]
        assert reply.error["data"]["kind"] == "engine_lost"


@on_mock_clock
async def test_a_long_silence_is_reported_with_what_is_running():
    async with simulate(Hangs()) as editor:
        reply = await editor.prompt("background sleep 600")
        assert reply.stop_reason == "end_turn"
        assert reply.notices == [
            f"Antigravity has sent nothing for {minutes} min. Still running:\n- sleep 600"
            for minutes in (2, 4, 8)
        ]


@on_mock_clock
async def test_a_silence_is_counted_from_the_prompt_even_if_the_kernel_has_yet_to_get_it():
    async with simulate(Hangs.configured(report_after=30)) as editor:
        await trio.sleep(9000)
        await editor.kill_agent()
        editor.agent.delays = {"initialize": 45}
        [notice] = (await editor.prompt("hello")).notices
        assert "nothing for 30 s" in notice


@pytest.mark.parametrize(("prompt", "seconds"), [("sleep", 30), ("deaf", 40)])
@on_mock_clock
async def test_the_time_limit(prompt, seconds):
    async with simulate(Hangs.configured(time_limit=30)) as editor:
        assert (await editor.prompt("sleep 29")).stop_reason == "end_turn"
        reply = await editor.prompt(prompt)
        assert (reply.error["data"]["kind"], round(reply.seconds)) == ("time_limit", seconds)
        assert (await editor.prompt("hello")).text == "hello"


@profiles
@telemetry
@pytest.mark.parametrize(
    "prompt", ["sleep 86400", "run sleep 9000", "timer 9000", "subagent 9000", "compact 9000"]
)
@on_mock_clock
async def test_left_alone_silence(profile, telemetry, prompt):
    async with simulate(Hangs(), agent=Kernel(profile=profile, telemetry=telemetry)) as editor:
        assert (await editor.prompt(prompt)).stop_reason == "end_turn"
        await editor.prompt("hello")
        assert remedies(editor) == (0, 0)


@pytest.mark.parametrize(
    "prompt",
    [
        "sleep 90",
        "say Wait.;;sleep 90",
        "run sleep 90",
        "background sleep 90",
        "timer 90",
        "subagent 90",
        "say Done.;;compact 90",
    ],
)
@profiles
@on_mock_clock
async def test_left_alone_silence_by_the_database(home, profile, prompt):
    async with simulate(Hangs(), agent=Kernel(profile=profile, home=home)) as editor:
        await editor.prompt("hello")
        assert (await editor.prompt(prompt)).stop_reason == "end_turn"


@pytest.mark.parametrize("earlier", ["hello", "fail quota"])
@on_mock_clock
async def test_left_alone_a_prompt_that_the_engine_has_yet_to_store(home, earlier):
    async with simulate(Hangs(), agent=Kernel(home=home)) as editor:
        await editor.prompt(earlier)
        editor.agent.delays = {"session/prompt": 90}
        assert (await editor.prompt("hello")).text == "hello"


@on_mock_clock
async def test_left_alone_a_question_that_waits_while_the_engine_is_idle():
    async def model(turn):
        await turn.stderr(state(turn, "STATE_FULLY_IDLE"), level="I")
        await turn.say(await turn.ask("Approve the plan?", "yes"))

    async with simulate(Hangs(), agent=Kernel(model=model, telemetry=True)) as editor:
        editor.permission = None
        reply = editor.prompt("go")
        await trio.sleep(9000)
        editor.choose(await editor.next("session/request_permission"), "1")
        assert ((await reply).text, reply.notices) == ("yes", [])


async def logs_quote_the_errors(turn):
    text = json.dumps({"stepUpdate": {"text": f"{DONE_CH} {state(turn, 'STATE_FULLY_IDLE')}"}})
    await turn.stderr(f"RAW WS MSG: {text}", level="I")
    await turn.stderr(f"Reading a file: {DONE_CH}", level="E")
    await turn.stderr('RAW WS MSG: {"trajectoryStateUpdate": [', level="I")
    await turn.stderr('RAW WS MSG: {"trajectoryStateUpdate": 1}', level="I")


async def a_subagent_goes_idle(turn):
    await turn.stderr(state(turn, "STATE_FULLY_IDLE", "child"), level="I")


async def the_model_introduces_an_error(turn):
    await turn.say("The log says: ", FAILURES["checkpoint"])


async def the_model_names_an_error_and_waits(turn):
    await turn.background("make", seconds=90)
    await turn.say(FAILURES["harness"])
    await turn.wait()


async def the_model_names_an_error_and_goes_on(turn):
    await turn.say(FAILURES["engine"], " is what it says.")


async def the_engine_retries(turn):
    await turn.say("Encountered retryable error from model provider: Error 429")


@profiles
@telemetry
@pytest.mark.parametrize(
    "step",
    [
        logs_quote_the_errors,
        a_subagent_goes_idle,
        the_model_introduces_an_error,
        the_model_names_an_error_and_waits,
        the_model_names_an_error_and_goes_on,
        the_engine_retries,
    ],
)
@on_mock_clock
async def test_left_alone_what_only_looks_like_evidence(profile, telemetry, step):
    async def model(turn):
        await step(turn)
        await turn.stall(100)
        await turn.say("Done.")

    kernel = Kernel(model=model, profile=profile, telemetry=telemetry)
    async with simulate(Hangs(), agent=kernel) as editor:
        for _ in range(2):
            reply = await editor.prompt("go")
            assert (reply.stop_reason, reply.text[-5:]) == ("end_turn", "Done.")
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_left_alone_the_late_end_of_an_earlier_turn_in_the_log():
    async def model(turn):
        await turn.stderr(state(turn, "STATE_FULLY_IDLE"), level="I")
        await turn.say("Done.", delay=100)

    async with simulate(Hangs(), agent=Kernel(model=model, telemetry=False)) as editor:
        assert (await editor.prompt("go")).text == "Done."


@profiles
@on_mock_clock
async def test_left_alone_an_echoed_error_overlapping_prompts_and_an_unknown_session(profile):
    async with simulate(Hangs(), agent=Kernel(profile=profile)) as editor:
        assert (await editor.prompt(FAILURES["checkpoint"])).text == FAILURES["checkpoint"]
        first = editor.prompt("sleep 5")
        assert "Concurrent" in (await editor.prompt("sleep 50")).text
        assert (await first).stop_reason == "end_turn"
        assert (await editor.prompt("hello", "unknown")).error["message"] == "Internal error"
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_left_alone_another_agent():
    async with simulate(Hangs(), agent=ScriptedAgent()) as editor:
        reply = editor.prompt("go")
        editor.agent.say(FAILURES["checkpoint"])
        await trio.sleep(9000)
        assert (reply.error, reply.notices, editor.agent.starts) == (None, [], 1)
