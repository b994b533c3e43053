import json

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import Preferences, RpcError
from agyproxy.records import SessionRecords
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import PROFILES
from antigravity_fix_models import Models
from antigravity_fix_models.catalog import Catalog
from antigravity_fix_models.demo import scenario

PRO_HIGH = {"1.5": "gemini-3.1-pro-high", "1.2.1": "gemini-pro-agent"}


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request):
    return Kernel(profile=request.param)


def controls(result):
    return {
        option["category"]: (option["currentValue"], [each["value"] for each in option["options"]])
        for option in result["configOptions"]
    }


async def running(editor):
    return json.loads((await editor.prompt("status")).text)["model"]


async def set_model(editor, model):
    await editor.request("session/set_model", {"sessionId": editor.session_id, "modelId": model})


@on_mock_clock
async def test_problem_a_flat_list_and_saved_ids_that_fail(kernel):
    async with simulate(agent=kernel, preferences=Preferences("gemini-3.1-pro")) as editor:
        assert ("thought_level" in controls(editor.opened)) == (kernel.profile == "1.5")
        assert "flash" in await running(editor)
        [other] = set(PRO_HIGH.values()) - {PRO_HIGH[kernel.profile]}
        with pytest.raises(RpcError, match="not available"):
            await set_model(editor, other)


@on_mock_clock
async def test_each_model_offers_only_its_own_levels(kernel):
    async with simulate(Models(), agent=kernel) as editor:
        shown = controls(editor.opened)
        assert shown["model"][0] == "gemini-3.8-flash"
        assert shown["thought_level"] == ("high", ["low", "medium", "high"])
        assert shown["mode"][0] == "default"
        shown = controls(await editor.set_option("model", "gemini-3.1-pro"))
        assert shown["thought_level"] == ("high", ["low", "high"])
        with pytest.raises(RpcError, match=r"level 'medium'\. Choose from: low, high"):
            await editor.set_option("thought_level", "medium")
        assert await running(editor) == PRO_HIGH[kernel.profile]


@pytest.mark.parametrize("option", ["thought_level", "thinking_level", "effort"])
@on_mock_clock
async def test_the_choice_survives_a_restart(kernel, option):
    async with simulate(Models(), agent=kernel) as editor:
        await editor.set_option(option, "low")
        await editor.set_option("model", "gemini-3.1-pro")
        assert await running(editor) == "gemini-3.1-pro-low"
        await editor.kill_agent()
        assert await running(editor) == "gemini-3.1-pro-low"
        assert editor.seen().notices == []


@pytest.mark.parametrize("by_option", [False, True])
@on_mock_clock
async def test_every_flat_id_keeps_working(kernel, by_option):
    renamed = dict.fromkeys(PRO_HIGH.values(), PRO_HIGH[kernel.profile])
    async with simulate(Models(), agent=kernel) as editor:
        for saved, model in ({id: id for id in kernel.release.models} | renamed).items():
            await (editor.set_option("model", saved) if by_option else set_model(editor, saved))
            assert await running(editor) == model
        await editor.kill_agent()
        assert await running(editor) == model


@on_mock_clock
async def test_a_level_follows_a_model_that_was_set_the_old_way(kernel):
    async with simulate(Models(), agent=kernel) as editor:
        await editor.set_option("model", "gemini-3.1-pro")
        await set_model(editor, "gemini-3.7-flash")
        await editor.set_option("effort", "medium")
        await editor.kill_agent()
        assert await running(editor) == "gemini-3.7-flash-medium"


@on_mock_clock
async def test_nothing_unadvertised_is_sent_and_nothing_refused_is_kept(kernel):
    async with simulate(Models(), agent=kernel) as editor:
        for model in ("gemini-3.1-pro-medium", "nope"):
            with pytest.raises(RpcError, match="Choose from"):
                await editor.set_option("model", model)
            with pytest.raises(RpcError, match="Choose from"):
                await set_model(editor, model)
        assert len(kernel.received) == 2
        kernel.refuse["session/set_config_option"] = {"code": -32001, "message": "Policy"}
        with pytest.raises(RpcError, match="Policy"):
            await editor.set_option("model", "gemini-3.1-pro")
        kernel.refuse.clear()
        await editor.set_option("effort", "low")
        assert await running(editor) == "gemini-3.8-flash-low"


@pytest.mark.parametrize("seed", range(6))
@on_mock_clock
async def test_choices_sent_together_apply_in_order(kernel, seed):
    async with simulate(Models(), agent=kernel) as editor:
        for option, value in [("model", "gemini-3.6-flash"), ("effort", "low")]:
            params = {"sessionId": editor.session_id, "configId": option, "value": value}
            editor.start("session/set_config_option", params)
        assert await running(editor) == "gemini-3.6-flash-low"


@on_mock_clock
async def test_other_families_pass():
    models = {
        "claude-opus-5-5-thinking": "Claude Opus 5.5 (Thinking)",
        "gpt-oss-120b-medium": "GPT-OSS 120B (Medium)",
        "gemini-4-neon-xhigh": "Gemini 4 Neon (Extra High)",
        "gemini-4-neon": "Gemini 4 Neon",
        "gemini-orchestrator": "Orchestrator",
    }
    kernel = Kernel(profile=attrs.evolve(PROFILES["1.2.1"], models=models))
    reached = set()
    async with simulate(Models(), agent=kernel) as editor:
        assert "thought_level" not in controls(editor.opened)
        for family in controls(editor.opened)["model"][1]:
            shown = controls(await editor.set_option("model", family))
            reached.add(await running(editor))
            for level in shown.get("thought_level", ("", []))[1]:
                await editor.set_option("thought_level", level)
                reached.add(await running(editor))
    assert reached == set(models)


@given(
    st.dictionaries(
        st.sampled_from(["a", "a-low", "a-high", "a-high-low", "b", "b-high", "a-max", "-low"]),
        st.sampled_from(["A", "A (High)", "A (Low)", "B (High)", "A (Thinking)", ""]),
    )
)
def test_no_advertised_model_is_lost(models):
    catalog = Catalog(models.items())
    families = [choice["value"] for choice in catalog.family_choices()]
    assert {v.id for family in families for v in catalog.levels(family).values()} == set(models)


@on_mock_clock
async def test_the_kernels_own_change_of_model_is_shown_split():
    async def model(turn):
        await turn.update({"sessionUpdate": "config_option_update", "configOptions": [option]})

    choices = [{"value": f"new-{x}", "name": f"New ({x})"} for x in ("low", "high")]
    option = {"id": "model", "name": "Model", "category": "model", "type": "select"}
    option |= {"currentValue": "new-low", "options": choices}
    async with simulate(Models(), agent=Kernel(profile="1.2.1", model=model)) as editor:
        await editor.idle()
        [update] = (await editor.prompt("go")).updates
    assert controls(update) == {
        "model": ("new", ["new"]),
        "thought_level": ("low", ["low", "high"]),
    }


@pytest.mark.parametrize(
    ("client", "flat_list", "listed"),
    [
        ("Paseo", "auto", False),
        ("acpx", "auto", True),
        ("Paseo", "keep", True),
        ("x", "hide", False),
    ],
)
@on_mock_clock
async def test_the_flat_list_is_hidden_from_paseo_alone(kernel, client, flat_list, listed):
    async with simulate(
        Models.configured(flat_list=flat_list), agent=kernel, start=False
    ) as editor:
        await editor.initialize(client)
        await editor.new_session()
        assert ("models" in editor.opened) == listed
        await editor.load()
        assert ("models" in editor.opened) == listed


@pytest.mark.parametrize(
    ("preferences", "model"),
    [
        (Preferences("gemini-3.1-pro", "low"), "gemini-3.1-pro-low"),
        (Preferences("gemini-3.7-flash-medium"), "gemini-3.7-flash-medium"),
        (Preferences(effort="low"), "gemini-3.8-flash-low"),
    ],
)
@on_mock_clock
async def test_defaults_apply_to_new_sessions_only(kernel, preferences, model):
    async with simulate(Models(), agent=kernel, preferences=preferences) as editor:
        assert editor.opened["models"]["currentModelId"] == model
        assert controls(editor.opened)["thought_level"][0] == model.rpartition("-")[2]
        await editor.kill_agent()
        assert await running(editor) == model
        assert editor.seen().of_kind("available_commands_update")
        await set_model(editor, "gemini-3.6-flash-high")
        await editor.kill_agent()
        assert await running(editor) == "gemini-3.6-flash-high"


@pytest.mark.parametrize("preferences", [Preferences("nope"), Preferences(effort="nope")])
@on_mock_clock
async def test_a_bad_default_is_an_error(kernel, preferences):
    async with simulate(Models(), agent=kernel, preferences=preferences, start=False) as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match=r"'nope'.*Choose from"):
            await editor.new_session()


@on_mock_clock
async def test_the_recorded_controls_of_agy_acp(recordings):
    lines = (recordings / "agy-cli-captures/1.5.13-acp-denied.ndjson").read_text().splitlines()
    handshake, _, opened = (json.loads(line)["result"] for line in lines[:3])
    agent = ScriptedAgent()
    agent.results |= {"initialize": handshake, "session/new": opened}
    agent.results["session/set_config_option"] = {"configOptions": opened["configOptions"]}
    async with simulate(Models(), agent=agent) as editor:
        assert editor.opened == opened
        await editor.set_option("thinking_level", "high")
        await editor.set_option("model", "gemini-pro-agent")
    sent = [each["params"] for each in agent.messages("session/set_config_option")]
    assert [each["configId"] for each in sent] == ["thought_level", "model", "thought_level"]
    assert [each["value"] for each in sent] == ["high", "gemini-3.1-pro", "high"]


@on_mock_clock
async def test_a_kernel_with_both_controls_is_left_alone():
    async with simulate(Models()) as editor:
        await editor.set_option("model", "gemini-3.1-pro")
        await editor.set_option("thinking_level", "low")
        await editor.set_option("mode", "yolo")
        await set_model(editor, "gemini-3.5-flash-low")
        await editor.prompt("run ls")
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_turns_are_left_alone(kernel):
    async with simulate(Models(), agent=kernel) as editor:
        before = len(list(editor.traffic.made_or_changed()))
        await editor.set_mode("yolo")
        await editor.prompt("run ls")
        assert len(list(editor.traffic.made_or_changed())) == before


def test_the_demo():
    assert scenario.run(None)[-1].startswith("error")
    assert scenario.run(Models)[-1].endswith("gemini-pro-agent")


@pytest.mark.parametrize("reopen", ["load", "resume"])
@pytest.mark.parametrize("chosen_by", ["option", "flat id", "flags"])
@on_mock_clock
async def test_a_reopened_thread_has_its_model(kernel, chosen_by, reopen):
    preferences = Preferences("gemini-3.1-pro", "low") if chosen_by == "flags" else None
    async with simulate(Models(), agent=kernel, preferences=preferences) as editor:
        if chosen_by == "option":
            await editor.set_option("model", "gemini-3.1-pro")
            await editor.set_option("effort", "low")
        elif chosen_by == "flat id":
            await set_model(editor, "gemini-3.1-pro-low")
        await editor.prompt("Hello.")
        session = editor.session_id
    async with simulate(Models(), agent=kernel) as editor:
        assert "flash" in await running(editor)
        await getattr(editor, reopen)(session)
        shown = controls(editor.opened)
        assert (shown["model"][0], shown["thought_level"][0]) == ("gemini-3.1-pro", "low")
        assert await running(editor) == "gemini-3.1-pro-low"


@pytest.mark.parametrize(
    ("used", "expected"),
    [
        ("gemini-3.1-pro-low", "gemini-3.1-pro-low"),
        ("gemini-3.8-flash-high", "gemini-3.8-flash-high"),
        (None, "gemini-3.7-flash-low"),
    ],
)
@on_mock_clock
async def test_with_no_record_a_thread_has_its_last_model_or_the_default(
    scratch_home, used, expected
):
    kernel = Kernel(home=scratch_home / ".gemini")
    async with simulate(agent=kernel) as editor:
        session = editor.session_id
        if used:
            await set_model(editor, used)
            await editor.prompt("Hello.")
    preferences = Preferences("gemini-3.7-flash", "low")
    async with simulate(Models(), agent=kernel, preferences=preferences) as editor:
        assert (await editor.load(session)).notices == []
        assert editor.opened["models"]["currentModelId"] == expected
        await editor.kill_agent()
        assert await running(editor) == expected


@on_mock_clock
async def test_a_thread_whose_model_is_gone_still_opens(kernel):
    async with simulate(Models(), agent=kernel) as editor:
        await editor.prompt("Hello.")
        SessionRecords("models").write(editor.session_id, {"model": "gemini-1", "effort": "low"})
        [notice] = (await editor.load()).notices
        assert "'gemini-1' is not available" in notice
        assert "flash" in await running(editor)


@pytest.mark.parametrize(("wanted", "level"), [("medium", "high"), ("minimal", "low")])
@on_mock_clock
async def test_paseo_gets_the_nearest_level(kernel, wanted, level):
    async with simulate(Models(), agent=kernel, start=False) as editor:
        await editor.initialize("Paseo")
        await editor.new_session()
        await editor.set_option("model", "gemini-3.1-pro")
        assert controls(await editor.set_option("effort", wanted))["thought_level"][0] == level
