import pytest
import trio

from agyproxy import (
    AgentMessageChunk,
    AvailableCommand,
    Forward,
    Middleware,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    SlashCommands,
    on,
    slash_command,
)
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate

OPENINGS = ["session/new", "session/load", "session/resume"]


class Modest(SlashCommands):
    @slash_command("method", gives_way=True)
    async def status(self, request, argument):
        return "Fine."


class Firm(SlashCommands):
    @slash_command("firm")
    async def status(self, request, argument):
        return "Firm."

    @slash_command("Send a note")
    async def nudge(self, request, argument):
        return request.follow_up(argument)


class Finder(SlashCommands):
    def __init__(self, seconds=0, **names_by_session):
        self.seconds, self.names = seconds, names_by_session

    async def find_commands(self, session):
        await trio.sleep(self.seconds)
        names = self.names.get(session.id, ())
        return [AvailableCommand(name=name, description="found") for name in names]


def advertise(agent, *names):
    commands = [{"name": name, "description": "agent", "odd": 1} for name in names]
    agent.update("available_commands_update", availableCommands=commands)


def lists(editor, session_id=""):
    return [
        [(each["name"], each["description"]) for each in update["availableCommands"]]
        for update in editor.seen(session_id).of_kind("available_commands_update")
    ]


@pytest.mark.parametrize("moment", ["early", "late", "never"])
@pytest.mark.parametrize("method", OPENINGS)
@on_mock_clock
async def test_the_list_follows_the_answer(method, moment):
    agent = ScriptedAgent()
    del agent.results[method]
    async with simulate(Modest(), agent=agent, start=False) as editor:
        await editor.initialize()
        named = {} if method == "session/new" else {"sessionId": "s1"}
        editor.start(method, {"cwd": "/work", "mcpServers": [], **named})
        request = await agent.next(method)
        if moment == "early":
            advertise(agent, "plan")
            await trio.sleep(60)
        agent.answer(request, {"sessionId": "s1"})
        if moment == "late":
            advertise(agent, "plan")
        await editor.idle()
        assert "result" in editor.received[1]
        agents = [] if moment == "never" else [("plan", "agent")]
        assert lists(editor, "s1")[-1] == [*agents, ("status", "method")]
        assert len(lists(editor, "s1")) == (2 if moment == "late" else 1)


@on_mock_clock
async def test_a_failed_load_leaves_the_list_working():
    async with simulate(Modest(), agent=(agent := ScriptedAgent())) as editor:
        del agent.results["session/load"]
        editor.start("session/load", {"sessionId": "s1", "cwd": "/work", "mcpServers": []})
        request = await agent.next("session/load")
        advertise(agent, "plan")
        agent.refuse(request, "No.")
        await editor.idle()
        assert lists(editor)[-1] == [("plan", "agent"), ("status", "method")]


@on_mock_clock
async def test_with_nothing_to_add_the_agents_list_is_left_alone():
    async with simulate(Finder(), agent=(agent := ScriptedAgent())) as editor:
        advertise(agent, "plan", "plan")
        await editor.idle()
        assert lists(editor) == [[("plan", "agent")] * 2]
        assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize(
    ("firm", "native", "found", "winner", "answer"),
    [
        (False, False, False, "method", "Fine."),
        (False, False, True, "found", "Agent."),
        (False, True, True, "agent", "Agent."),
        (True, True, True, "firm", "Firm."),
    ],
)
@on_mock_clock
async def test_the_command_that_is_listed_is_the_one_that_runs(firm, native, found, winner, answer):
    middleware = [Modest(), Finder(s1=["status"] * found), *[Firm()] * firm]
    agent = ScriptedAgent()
    agent.results["session/prompt"] = lambda _: agent.say("Agent.") or {"stopReason": "end_turn"}
    async with simulate(*middleware, agent=agent) as editor:
        advertise(agent, *["status"] * native)
        await editor.idle()
        assert [what for name, what in lists(editor)[-1] if name == "status"] == [winner]
        assert (await editor.prompt("/status")).text == answer


@pytest.mark.parametrize(("seconds", "reaches_agent"), [(1, True), (1000, False)])
@on_mock_clock
async def test_a_command_that_gives_way_waits_briefly_for_the_first_search(seconds, reaches_agent):
    agent = ScriptedAgent()
    agent.results["session/prompt"] = {"stopReason": "end_turn"}
    async with simulate(Modest(), Finder(seconds, s1=["status"]), agent=agent) as editor:
        reply = await editor.prompt("/status")
        assert reply.text == ("" if reaches_agent else "Fine.")
        assert reply.seconds <= 2


@on_mock_clock
async def test_found_commands_differ_by_session_and_change():
    finder = Finder(s1=["a"], s2=["b"])
    async with simulate(finder, agent=ScriptedAgent()) as editor:
        await editor.new_session()
        await editor.idle()
        for names in (["a"], ["c"], []):
            finder.names["s1"] = names
            await finder.refresh_commands(finder.session("s1"))
        await editor.idle()
        assert lists(editor, "s1") == [[("a", "found")], [("c", "found")], []]
        assert lists(editor, "s2") == [[("b", "found")]]


@on_mock_clock
async def test_a_failed_search_is_its_owners_fault_and_spares_the_list(caplog):
    class Wrong(SlashCommands):
        async def find_commands(self, session):
            return ["deploy"]

    async with simulate(Modest(), Wrong(), agent=ScriptedAgent(), allow_faults=True) as editor:
        await editor.idle()
        await editor.load()
        assert (await editor.prompt("/status")).text == "Fine."
        assert lists(editor)[-1] == [("status", "method")]
    assert "Wrong.find_commands must return AvailableCommand objects" in caplog.text


@on_mock_clock
async def test_commands_exist_only_where_their_middleware_applies():
    class Elsewhere(Firm):
        def applies(self):
            return self.view.agent.name == "another"

    async with simulate(Elsewhere(), agent=(agent := ScriptedAgent())) as editor:
        agent.results["session/prompt"] = {"stopReason": "end_turn"}
        assert (await editor.prompt("/status")).text == ""
        assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize(("client", "count"), [("Paseo", 2), ("zed", 2), ("acpx", 1)])
@on_mock_clock
async def test_editors_that_can_miss_the_list_get_it_again(client, count):
    async with simulate(Modest(), agent=ScriptedAgent(), start=False) as editor:
        await editor.initialize(client)
        closed = await editor.new_session()
        await editor.close_session()
        await editor.load("earlier")
        await trio.sleep(10)
        assert lists(editor) == [[("status", "method")]] * count
        assert len(lists(editor, closed)) == 1


@on_mock_clock
async def test_what_a_command_sends_on_passes_every_place_and_guard():
    seen = []

    class Guard(Middleware):
        guard, place = True, Place.EDITOR

        @on
        async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]):
            if "secret" in request.prompt[0].text:
                raise RpcError("No secrets.")
            return await forward(request)

    class Queue(Middleware):
        place = Place.QUEUE

        @on
        async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]):
            seen.append(request)
            return await forward(request)

    async with simulate(Guard(), Queue(), Firm()) as editor:
        assert (await editor.prompt("/nudge secret")).error["message"] == "No secrets."
        await editor.prompt("/nudge on")
        assert len(seen) == len(editor.agent.prompts) == 1


@on_mock_clock
async def test_a_reply_passes_the_editors_side_and_precedes_the_answer():
    class Shouting(Middleware):
        place = Place.EDITOR

        @on
        def shout(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
            self.hold(chunk.with_text(chunk.text.upper()), at_most=10)
            return None

    async with simulate(Shouting(), Firm()) as editor:
        assert (await editor.prompt("/status")).text == "FIRM."
