"""A middleware's fault is its own: it is bypassed, or if it is a guard, it fails closed."""

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import (
    AgentMessageChunk,
    Middleware,
    Prompt,
    RequestPermission,
    RpcError,
    UserError,
    on,
)
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from tests.guarantees.strategies import seeds

FAULTS = ["before", "after", "no result", "bad forward", "not json", "bad error", "in a nursery"]


class Faulty(Middleware):
    def __init__(self, fault="before", name="faulty", guard=False):
        self.fault, self.name, self.guard = fault, name, guard

    @on
    async def prompt(self, request: Prompt, forward):
        match self.fault:
            case "before":
                raise KeyError(request.text)
            case "after":
                await forward(request)
                raise KeyError(request.text)
            case "no result":
                await forward(request)
            case "bad forward":
                return await forward("text")
            case "not json":
                return await forward(attrs.evolve(request, meta={"x": object()}))
            case "bad error":
                raise RpcError("No.", data=object())
            case "in a nursery":
                async with trio.open_nursery():
                    raise KeyError
            case "while waiting":
                with trio.fail_after(1):
                    return await forward(request)
        return None

    @on
    def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        return chunk.text if self.fault == "no result" else 1 / 0


@given(seed=seeds, faults=st.lists(st.sampled_from(FAULTS), min_size=1, max_size=4))
@on_mock_clock
async def test_a_turn_goes_through_any_faults_exactly_once(seed, faults):
    chain = [Faulty(fault, f"m{number}") for number, fault in enumerate(faults)]
    async with simulate(*chain, agent=(kernel := Kernel()), allow_faults=True) as editor:
        reply = await editor.prompt("hello")
    assert (reply.text, reply.stop_reason) == ("hello", "end_turn")
    assert [prompt.text for prompt in kernel.prompts] == ["hello"]
    assert {name for name, _ in editor.traffic.faults} == {each.name for each in chain}


@on_mock_clock
async def test_a_fault_while_waiting_is_an_error_and_no_second_prompt():
    async with simulate(Faulty("while waiting"), allow_faults=True) as editor:
        assert "'faulty' failed" in (await editor.prompt("sleep 5")).error["message"]
        assert len(editor.agent.prompts) == 1


@on_mock_clock
async def test_the_log_names_the_middleware_once_and_holds_no_prompt(caplog):
    secret = "hunter" + "2"
    async with simulate(Faulty(), allow_faults=True) as editor:
        await editor.prompt(secret)
        await editor.prompt(secret)
    assert caplog.text.count("'faulty' failed in prompt: KeyError") == 1
    assert secret not in caplog.text


@given(seed=seeds, fault=st.sampled_from(FAULTS))
@on_mock_clock
async def test_a_faulty_guard_lets_nothing_through(seed, fault):
    async with simulate(Faulty(fault, guard=True), allow_faults=True) as editor:
        reply = await editor.prompt("hello")
        assert reply.error["data"] == {"kind": "middleware", "middleware": "faulty"}
        assert reply.text == ""
        assert len(editor.agent.prompts) == (fault in ("after", "no result"))


class Guard(Middleware):
    guard = True

    @on
    async def permission(self, request: RequestPermission, forward):
        return await forward(request)


@pytest.mark.parametrize("version", [1, 2])
@on_mock_clock
async def test_a_guard_refuses_what_it_cannot_read_on_any_agent(version):
    agent = ScriptedAgent()
    agent.results["initialize"]["protocolVersion"] = version
    async with simulate(Guard(), agent=agent) as editor:
        with pytest.raises(RpcError, match="'guard' can't read"):
            await agent.request("session/request_permission", {"sessionId": "s1"})
        assert not editor.messages("session/request_permission")

        editor.permission = None
        asked = agent.ask_permission()
        editor.answer(await editor.next("session/request_permission"), {"outcome": "allow"})
        assert "error" in await agent.answer_to(asked)


class FailsEverywhere(Middleware):
    async def run(self):
        self.call_later(1, lambda: 1 / 0)
        raise KeyError

    async def launch(self, launch):
        return None

    def stderr(self, line):
        raise KeyError

    async def exited(self, exit):
        raise KeyError

    def closed(self, session):
        raise KeyError

    def applies(self):
        raise KeyError


@on_mock_clock
async def test_faults_in_hooks_and_tasks_stop_nothing():
    async with simulate(FailsEverywhere(), allow_faults=True) as editor:
        await trio.sleep(2)
        assert "status 1" in (await editor.prompt("crash")).error["message"]
        assert (await editor.prompt("hi")).text == "hi"
        assert await editor.close_session() == {}
        assert editor.log


@on_mock_clock
async def test_a_guard_whose_task_died_refuses():
    class Watchful(Guard):
        async def run(self):
            raise KeyError

    async with simulate(Watchful(), agent=(agent := ScriptedAgent()), allow_faults=True):
        assert "out of order" in (await agent.answer_to(agent.ask_permission()))["error"]["message"]


class CannotStart(Faulty):
    async def start(self):
        raise UserError("No folder.")


@on_mock_clock
async def test_middleware_that_cannot_start_is_left_out():
    async with simulate(CannotStart(), allow_faults=True) as editor:
        assert (await editor.prompt("hi")).text == "hi"
    assert len(editor.traffic.faults) == 1


@on_mock_clock
async def test_a_guard_that_cannot_start_stops_the_proxy():
    with pytest.RaisesGroup(pytest.RaisesExc(UserError, match="No folder"), flatten_subgroups=True):
        async with simulate(CannotStart(guard=True)):
            pass
