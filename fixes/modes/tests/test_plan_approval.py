import pytest

from agyproxy.testing import Kernel, on_mock_clock, simulate
from antigravity_fix_modes import ModesFix

ASKS = "session/request_permission"


def planner(plan="1. Build.\n2. Ship."):
    async def model(turn):
        await turn.say("Built." if turn.can("run_command") else plan)

    return Kernel(model=model)


@pytest.mark.parametrize(
    "plan",
    [
        "1. Build.\n2. Ship.",
        "计划\n\n1、构建\n2、发布",
        "- a\n- b",
        "### Step 1: build\nRun make.\n\n### Step 2: ship\nShall I?",
        "**Étape 1** Compiler.\n\n**Étape 2** Livrer.",
    ],
)
@pytest.mark.parametrize("mode", ["default", "auto_edit", "yolo"])
@on_mock_clock
async def test_one_click_approves_the_plan_and_picks_the_mode(plan, mode):
    async with simulate(ModesFix(), agent=(kernel := planner(plan))) as editor:
        await editor.set_mode("plan")
        editor.permission = None
        reply = editor.prompt("go")
        editor.choose(await editor.next(ASKS), mode)
        assert (await reply).text.endswith("Built.")
        assert editor.seen().of_kind("current_mode_update")[-1]["currentModeId"] == mode
    assert kernel.prompts[-1].mode == mode


@pytest.mark.parametrize("answer", ["plan", None, "cancel"])
@on_mock_clock
async def test_without_approval_plan_mode_goes_on(answer):
    async with simulate(fix := ModesFix(), agent=(kernel := planner())) as editor:
        await editor.set_mode("plan")
        editor.permission = None
        reply = editor.prompt("go")
        dialog = await editor.next(ASKS)
        editor.cancel() if answer == "cancel" else editor.choose(dialog, answer)
        assert (await reply).stop_reason == ("cancelled" if answer == "cancel" else "end_turn")
        assert fix.watches(fix.session(editor.session_id))
    assert len(kernel.prompts) == 1


@on_mock_clock
async def test_an_editor_that_would_pick_by_itself_gets_a_command():
    async with simulate(ModesFix(), agent=(kernel := planner()), start=False) as editor:
        await editor.initialize("CodeCompanion.nvim")
        await editor.new_session()
        await editor.set_mode("plan")
        assert "/approve auto_edit" in (await editor.prompt("go")).notices[0]
        assert (await editor.prompt("/approve accept-edits")).text == "Built."
        assert "not in plan mode" in (await editor.prompt("/approve")).error["message"]
        assert not editor.messages(ASKS)
    assert kernel.prompts[-1].mode == "auto_edit"


@on_mock_clock
async def test_a_dialog_that_outlasts_plan_mode_does_not_claim_that_it_goes_on():
    async with simulate(ModesFix(), agent=planner()) as editor:
        await editor.set_mode("plan")
        editor.permission = None
        reply = editor.prompt("go")
        dialog = await editor.next(ASKS)
        await editor.set_mode("default")
        editor.choose(dialog, None)
        assert [call["title"] for call in (await reply).tool_calls] == ["Left plan mode"]


@pytest.mark.parametrize(
    "answer",
    ["It is in a.py.", "1. Which button?\n2. **Which blue?**", "- 哪个\uff1f\n- 何时\uff1f"],
)
@on_mock_clock
async def test_an_answer_that_is_no_plan_is_left_alone(answer):
    async with simulate(ModesFix(), agent=planner(answer)) as editor:
        await editor.set_mode("plan")
        assert (await editor.prompt("Where?")).notices == editor.messages(ASKS) == []
