import json

import pytest
import trio

from agyproxy import RpcError, dig
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_system_prompt import SystemPrompt
from antigravity_fix_system_prompt.demo import scenario

FRENCH = "Answer in French."
FIELD = {"mode": "append", "content": [{"type": "text", "text": FRENCH}]}
WAYS = [
    {"systemPrompt": FIELD},
    {"_meta": {"systemPrompt": FRENCH}},
    {"_meta": {"systemPrompt": {"append": FRENCH}}},
    {"_meta": {"goose": {"systemPrompt": FRENCH}}},
]


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request):
    async def model(turn):
        """Says all that it has been given."""
        prompts = [text for text in turn.history if not text.startswith("Given: ")]
        await turn.say("Given: " + "\n".join([turn.prompt.system_prompt or "", *prompts]))

    return Kernel(profile=request.param, model=model)


async def given(editor):
    return (await editor.prompt("hello")).text


@pytest.fixture
def paseo(scratch_home, monkeypatch):
    def write(**metadata):
        path = scratch_home / ".paseo/agents/work/agent-1.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"persistence": {"metadata": metadata}}))

    monkeypatch.setenv("PASEO_AGENT_ID", "agent-1")
    return write


@pytest.mark.parametrize("params", WAYS)
@on_mock_clock
async def test_problem_the_kernel_ignores_it(kernel, params):
    async with simulate(agent=kernel) as editor:
        await editor.new_session(**params)
        assert FRENCH not in await given(editor)


@pytest.mark.parametrize(
    "params",
    [*WAYS, WAYS[0] | WAYS[1], {"_meta": {"antigravity": {"systemPrompt": {"append": FRENCH}}}}],
)
@on_mock_clock
async def test_the_model_has_it_exactly_once_through_restarts_and_loads(kernel, params):
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        assert editor.handshake["agentCapabilities"]["sessionCapabilities"]["systemPrompt"] == {}
        session = await editor.new_session(**params)
        assert (await given(editor)).count(FRENCH) == 1
        await editor.kill_agent()
        assert (await given(editor)).count(FRENCH) == 1
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        assert (await editor.load(session)).user_messages == ["hello", "hello"]
        assert (await given(editor)).count(FRENCH) == 1
    assert (kernel.prompts[0].text == "hello") == (kernel.profile == "1.5")


@on_mock_clock
async def test_it_is_kept_for_a_session_that_another_process_prompts_first(kernel):
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        session = await editor.new_session(**WAYS[1])
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        assert FRENCH not in await given(editor)
        await editor.resume(session)
        assert FRENCH in await given(editor)
        await editor.load(session, _meta={"systemPrompt": "Be brief."})
        assert "Be brief." in await given(editor)


@on_mock_clock
async def test_slash_commands_stay_in_front(kernel):
    async with simulate(SystemPrompt.configured(text=FRENCH), agent=kernel) as editor:
        await editor.prompt("/usage")
        assert kernel.requests("session/prompt")[0]["prompt"] == [
            {"type": "text", "text": "/usage"}
        ]
        assert FRENCH in (await editor.prompt("/plan it")).text
        assert kernel.prompts[-1].text.startswith("/plan it")


@on_mock_clock
async def test_a_prompt_that_failed_does_not_use_it_up(kernel):
    async with simulate(SystemPrompt.configured(text=FRENCH), agent=kernel) as editor:
        kernel.refuse["session/prompt"] = {"code": -32603, "message": "Busy"}
        assert (await editor.prompt("hello")).error
        kernel.refuse.clear()
        assert FRENCH in await given(editor)


@pytest.mark.parametrize(
    "field", [FIELD | {"mode": "override"}, FIELD | {"content": [{"type": "image"}]}, 5]
)
@on_mock_clock
async def test_one_that_cannot_be_applied_is_refused(kernel, field):
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        with pytest.raises(RpcError, match="The system prompt") as raised:
            await editor.new_session(systemPrompt=field)
    assert raised.value.code == -32602
    assert len(kernel.requests("session/new")) == 1


@on_mock_clock
async def test_all_sources_add_up_in_order(kernel, paseo, tmp_path, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path))
    (tmp_path / "rules.md").write_bytes(b"\xef\xbb\xbf2a\r\n2b\r\n")
    paseo(daemonAppendSystemPrompt=" 3 ")
    fix = SystemPrompt()
    fix.options = SystemPrompt.Options(text="1", file=(tmp_path / "rules.md").relative_to(tmp_path))
    async with simulate(fix, agent=kernel) as editor:
        await editor.new_session(_meta={"systemPrompt": "4"})
        assert "1\n\n2a\n2b\n\n3\n\n4" in await given(editor)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "rules.md"), (b"\xff\xfe", "not UTF-8"), (b"x" * 200_000, "128 KiB")],
    ids=["missing", "utf-16", "large"],
)
@on_mock_clock
async def test_a_bad_file_is_named(tmp_path, content, problem):
    if content:
        (tmp_path / "rules.md").write_bytes(content)
    async with simulate(SystemPrompt.configured(file=tmp_path / "rules.md"), start=False) as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match=problem):
            await editor.new_session()


@on_mock_clock
async def test_paseos_text_may_come_late_and_never_displaces_the_users(kernel, paseo):
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        reply = editor.prompt("hello")
        await trio.sleep(0.2)
        paseo(daemonAppendSystemPrompt=FRENCH + "x" * 300_000)
        assert FRENCH in (await reply).text
        await editor.prompt("again")
    assert kernel.prompts[0].text.startswith("hello")
    assert kernel.prompts[1].text == "again"


@pytest.mark.parametrize(("written", "waits"), [(True, [0, 0]), (False, [0.5, 0])])
@on_mock_clock
async def test_without_text_from_paseo_at_most_one_prompt_waits(kernel, paseo, written, waits):
    if written:
        paseo()
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        assert [(await editor.prompt("hi")).seconds for _ in waits] == pytest.approx(waits)


@pytest.mark.parametrize("agent_id", ["../work/agent-1", "agent-*"])
@on_mock_clock
async def test_only_this_agents_file_is_read(kernel, paseo, monkeypatch, agent_id):
    paseo(daemonAppendSystemPrompt=FRENCH)
    monkeypatch.setenv("PASEO_AGENT_ID", agent_id)
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        assert FRENCH not in await given(editor)


@on_mock_clock
async def test_paseos_workspace_fills_an_empty_cwd(kernel, monkeypatch):
    monkeypatch.setenv("PASEO_AGENT_CWD", "/project")
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        await editor.new_session(cwd="")
    assert [each["cwd"] for each in kernel.requests("session/new")] == ["/work", "/project"]


@on_mock_clock
async def test_left_alone_without_a_system_prompt(kernel, scratch_home):
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        await editor.prompt("hello")
        await editor.load()
        assert [c.request["method"] for c in editor.traffic.made_or_changed()] == ["initialize"]
    assert not list(scratch_home.iterdir())


@pytest.mark.parametrize("name", ["other", "antigravity-acp"])
@on_mock_clock
async def test_an_agent_that_takes_the_field_is_left_alone(name):
    agent = ScriptedAgent(name, sessionCapabilities={"systemPrompt": {}})
    async with simulate(SystemPrompt(), agent=agent) as editor:
        await editor.new_session(systemPrompt=FIELD | {"mode": "override"})
        assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize(
    "params", [*WAYS, {"_meta": {"antigravity": {"systemPrompt": {"append": FRENCH}}}}]
)
@on_mock_clock
async def test_agy_acp_which_saves_the_text_gets_it_once(params):
    offer = {"antigravity": {"systemPrompt": {"append": True}}}
    saved = []
    for opened, more in [(False, ""), (True, ""), (True, "Be brief."), (True, "Be brief.")]:
        agent = ScriptedAgent("Antigravity ACP Server", _meta=offer, loadSession=True)
        agent.results |= {"session/load": {}, "session/resume": {}}
        async with simulate(SystemPrompt.configured(text=more), agent=agent, start=False) as editor:
            await editor.initialize()
            if not opened:
                await editor.new_session(**params)
            await editor.resume("s1", **params)
            await editor.load("s1")
        saved += [dig(f, "params", "_meta", "antigravity", "systemPrompt") for f in agent.received]
    assert list(filter(None, saved)) == [{"append": FRENCH}, {"append": "Be brief."}]


@on_mock_clock
async def test_a_record_that_cannot_be_written_fails_no_turn(kernel, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("agyproxy.records.state_dir", lambda: tmp_path / "file")
    async with simulate(SystemPrompt(), agent=kernel) as editor:
        await editor.new_session(**WAYS[1])
        assert FRENCH in await given(editor)
        assert "may be lost or repeated" in editor.seen().notices[0]


def test_the_demo():
    assert scenario.run(None)[-1].endswith("(nothing)")
    assert scenario.run(SystemPrompt)[-1].endswith(FRENCH)
