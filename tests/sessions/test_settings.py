"""One model of a session's settings, and telling the editor of what middleware chooses."""

import json
from typing import Any

import attrs
import pytest
import trio

from agyproxy import (
    ChangeSetting,
    Done,
    Forward,
    Middleware,
    NewSession,
    OpenSession,
    OpenSessionResult,
    Place,
    Preferences,
    Prompt,
    PromptResult,
    SetConfigOption,
    SetMode,
    SetModel,
    SettingsAdapter,
    on,
)
from agyproxy.bus.loading import installed
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import PROFILES

PLUGINS = {plugin.name: plugin for plugin in installed("agyproxy.middleware")}
SETTINGS_UPDATES = ("current_mode_update", "config_option_update")


def fixes(*names):
    for name in names:
        fix = PLUGINS[name].find()()
        fix.name = name
        yield fix


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request, scratch_home):
    return Kernel(profile=request.param, home=scratch_home / ".gemini")


def chooser(place=Place.TURN):
    """Answers the prompts `HOW NAME VALUE` by changing that setting."""

    class Chooser(Middleware):
        @on
        async def prompt(
            self, request: Prompt, forward: Forward[Prompt, PromptResult]
        ) -> PromptResult:
            id = request.session_id
            match request.text.split()[:3]:
                case ["older", "mode", value]:
                    await self.request(SetMode(session_id=id, mode_id=value))
                case ["older", "model", value]:
                    await self.request(SetModel(session_id=id, model_id=value))
                case ["option", name, value]:
                    await self.request(SetConfigOption(session_id=id, config_id=name, value=value))
                case ["short", name, value]:
                    await self.change_setting(self.session(id), name, value)
                case _:
                    return await forward(request)
            return PromptResult(stop_reason="end_turn")

    Chooser.place = place
    return Chooser()


def pickers(editor):
    """What an editor shows, by category. It knows only the values that it has been offered."""
    shown, modes, known = {}, [], False
    for message in editor.received:
        said = message.get("result") or message.get("params", {}).get("update") or {}
        known |= "sessionId" in said
        if not known:
            continue
        if "modes" in said:
            modes = [mode["id"] for mode in said["modes"]["availableModes"]]
            shown["older mode"] = said["modes"]["currentModeId"]
        if "currentModeId" in said:
            assert said["currentModeId"] in modes
            shown["older mode"] = said["currentModeId"]
        if "configOptions" in said:
            shown = {key: value for key, value in shown.items() if key == "older mode"}
            for option in said["configOptions"]:
                assert option["currentValue"] in [each["value"] for each in option["options"]]
                shown[option["category"]] = option["currentValue"]
    return shown


def news(editor):
    return [each for each in editor.seen().updates if each["sessionUpdate"] in SETTINGS_UPDATES]


async def running(editor):
    return json.loads((await editor.prompt("status")).text)


@pytest.mark.parametrize("names", [(), tuple(PLUGINS)], ids=["alone", "with the fixes"])
@pytest.mark.parametrize("place", [Place.TURN, Place.SESSION, Place.AGENT])
@pytest.mark.parametrize("how", ["older", "option", "short"])
@on_mock_clock
async def test_the_picker_follows_a_mode_that_middleware_sets(kernel, how, place, names):
    async with simulate(chooser(place), *fixes(*names), agent=kernel) as editor:
        await editor.prompt(f"{how} mode yolo")
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == "yolo"
        told = news(editor)
        await editor.kill_agent()
        assert (await running(editor))["mode"] == "yolo"
        assert news(editor) == told


@pytest.mark.parametrize("place", [Place.TURN, Place.SESSION])
@pytest.mark.parametrize("how", ["older", "option", "short"])
@on_mock_clock
async def test_the_pickers_follow_a_model_that_middleware_sets(kernel, how, place):
    async with simulate(chooser(place), *fixes("models"), agent=kernel) as editor:
        await editor.prompt(f"{how} model gemini-3.1-pro-low")
        shown = pickers(editor)
        assert (shown["model"], shown["thought_level"]) == ("gemini-3.1-pro", "low")
        [levels] = [
            o for o in news(editor)[-1]["configOptions"] if o["category"] == "thought_level"
        ]
        assert [each["value"] for each in levels["options"]] == ["low", "high"]
        await editor.prompt("short thought_level high")
        assert pickers(editor)["thought_level"] == "high"
        await editor.kill_agent()
        assert (await running(editor))["model"] in ("gemini-3.1-pro-high", "gemini-pro-agent")


@pytest.mark.parametrize(
    ("chosen", "shown"), [("bypassPermissions", "yolo"), ("read-only", "plan")]
)
@on_mock_clock
async def test_the_editor_is_told_in_the_ids_that_it_knows(kernel, chosen, shown):
    async with simulate(chooser(), *fixes("modes"), agent=kernel) as editor:
        await editor.prompt(f"older mode {chosen}")
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == shown
        await editor.kill_agent()
        reply = await editor.prompt("run ls")
        assert reply.text == ("Refused." if shown == "plan" else "Done.")


@pytest.mark.parametrize("names", [(), tuple(PLUGINS)], ids=["alone", "with the fixes"])
@pytest.mark.parametrize("where", [Place.TURN, Place.SESSION])
@on_mock_clock
async def test_a_choice_during_the_opening_is_told_after_it(kernel, where, names):
    class Trusting(Middleware):
        place = where

        @on
        async def open(
            self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
        ) -> OpenSessionResult:
            result = await forward(request)
            await self.request(SetMode(session_id=request.opened_id(result), mode_id="yolo"))
            return result

    kernel = Kernel(profile=attrs.evolve(kernel.release, keeps_mode=False), home=kernel.home)
    async with simulate(Trusting(), *fixes(*names), agent=kernel) as editor:
        await trio.sleep(5)
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == "yolo"
        await editor.set_option("mode", "default")
        await editor.kill_agent()
        assert (await running(editor))["mode"] == pickers(editor)["mode"] == "default"


@on_mock_clock
async def test_an_opening_that_shows_the_choice_needs_no_update(kernel):
    wanted = Preferences("gemini-3.1-pro", "low")
    async with simulate(*fixes("models"), agent=kernel, preferences=wanted) as editor:
        await editor.idle()
        assert pickers(editor)["model"] == "gemini-3.1-pro"
        assert news(editor) == []


@on_mock_clock
async def test_a_choice_that_follows_from_the_editors_is_told_after_its_answer():
    class Careful(Middleware):
        @on
        async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
            result = await forward(request)
            await self.change_setting(self.session(request), "mode", "auto_edit")
            return result

    async with simulate(Careful()) as editor:
        await editor.set_option("mode", "yolo")
        await editor.idle()
        assert pickers(editor)["mode"] == "auto_edit"


@on_mock_clock
async def test_the_editor_is_told_when_an_earlier_request_of_its_own_is_sent_again():
    class FirstModeWins(Middleware):
        first = None

        @on
        async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
            self.first = self.first or request
            return await forward(request)

        @on
        async def prompt(
            self, request: Prompt, forward: Forward[Prompt, PromptResult]
        ) -> PromptResult:
            await self.request(self.first)
            return await forward(request)

    async with simulate(FirstModeWins()) as editor:
        await editor.set_mode("auto_edit")
        await editor.set_option("mode", "yolo")
        assert (await running(editor))["mode"] == pickers(editor)["mode"] == "auto_edit"


@on_mock_clock
async def test_the_mode_beneath_a_middlewares_own_is_no_news():
    class Review(Middleware):
        @on
        async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
            return await self.request(SetMode(session_id=request.session_id, mode_id="default"))

    async with simulate(Review()) as editor:
        await editor.set_mode("review")
        await editor.idle()
        assert news(editor) == []


@pytest.mark.parametrize(
    ("hidden", "told"),
    [("modes", "config_option_update"), ("config_options", "current_mode_update")],
)
@on_mock_clock
async def test_the_editor_is_told_only_in_the_spelling_that_it_was_offered(hidden, told):
    class Hiding(Middleware):
        @on
        async def open(
            self, request: NewSession, forward: Forward[NewSession, OpenSessionResult]
        ) -> OpenSessionResult:
            return attrs.evolve(await forward(request), **{hidden: None})

    async with simulate(Hiding(), chooser()) as editor:
        await editor.prompt("short mode yolo")
        assert [each["sessionUpdate"] for each in news(editor)] == [told]


@on_mock_clock
async def test_a_refused_choice_is_neither_kept_nor_told():
    async with simulate(watcher := chooser()) as editor:
        assert "Unknown mode" in (await editor.prompt("short mode nope")).error["message"]
        assert (watcher.session(editor.session_id).mode, news(editor)) == ("default", [])


@on_mock_clock
async def test_the_model_is_one_kind_of_id_however_it_was_set(kernel):
    async with simulate(watcher := chooser(), agent=kernel) as editor:
        session = watcher.session(editor.session_id)
        offered = session.option("model").values
        assert session.model in offered
        for id in kernel.release.models:
            await editor.request("session/set_model", {"sessionId": session.id, "modelId": id})
            worked_out = [option.to_json() for option in session.options]
            assert session.model in offered
            assert worked_out == (await editor.set_option("mode", "default"))["configOptions"]
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_an_irregular_model_id_is_placed_by_its_name(recordings):
    lines = (recordings / "agy-cli-captures/1.5.13-acp-denied.ndjson").read_text().splitlines()
    agent, opened = ScriptedAgent(), json.loads(lines[2])["result"]
    irregular = {"modelId": "gemini-pro-agent", "name": "Gemini 3.1 Pro (High)"}
    opened["models"]["availableModels"].append(irregular)
    agent.results |= {"session/new": opened, "session/set_model": {}}
    async with simulate(chooser(), agent=agent) as editor:
        await editor.prompt("short model gemini-pro-agent")
        shown = pickers(editor)
    assert (shown["model"], shown["thought_level"]) == ("gemini-3.1-pro", "high")


@on_mock_clock
async def test_a_flat_model_comes_back_with_its_level_after_one_without_levels():
    models = {"plain": "Plain", "big-low": "Big (Low)", "big-high": "Big (High)"}
    kernel = Kernel(profile=attrs.evolve(PROFILES["1.5"], models=models))
    async with simulate(chooser(), agent=kernel) as editor:
        await editor.prompt("older model big-low")
        await editor.prompt("older mode yolo")
        await editor.kill_agent()
        assert (await running(editor))["model"] == "big-low"


@on_mock_clock
async def test_an_adapter_rewrites_every_listing_and_keeps_unknown_members():
    class Renaming(SettingsAdapter):
        def show(self, session, option):
            if option.category != "mode":
                return [option]
            choices = [{**each, "value": each["value"].upper()} for each in option.options]
            return [
                attrs.evolve(option, current_value=option.current_value.upper(), options=choices)
            ]

        @on
        async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
            return await forward(request.with_value(request.value.lower()))

    async with simulate(chooser(Place.QUEUE), Renaming()) as editor:
        assert editor.opened["modes"]["availableModes"][-1]["description"]
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == "DEFAULT"
        await editor.set_option("mode", "AUTO_EDIT")
        assert pickers(editor)["mode"] == "AUTO_EDIT"
        await editor.prompt("short mode yolo")
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == "YOLO"


@on_mock_clock
async def test_what_no_adapter_changes_keeps_its_bytes(kernel):
    async with simulate(SettingsAdapter(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        await editor.set_option("mode", "default")
        await editor.load()
        await editor.idle()
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_the_picker_follows_a_mode_that_only_a_fix_has(recordings):
    lines = (recordings / "agy-cli-captures/1.5.13-acp-denied.ndjson").read_text().splitlines()
    handshake, _, opened = (json.loads(line)["result"] for line in lines[:3])
    agent = ScriptedAgent()
    agent.results |= {"initialize": handshake, "session/new": opened}
    async with simulate(chooser(), *fixes("modes", "agy-cli"), agent=agent) as editor:
        await editor.prompt("short mode bypassPermissions")
        assert pickers(editor)["mode"] == pickers(editor)["older mode"] == "yolo"
    assert [each["params"]["modeId"] for each in agent.messages("session/set_mode")] == ["default"]
