import json

import pytest

from agyproxy import RpcError, UserError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_tool_policy import ToolPolicy
from antigravity_fix_tool_policy.demo import scenario

policy = ToolPolicy.configured
SERVERS = [{"name": name, "command": name, "args": [], "env": []} for name in ("db", "mail")]
DENIED = {"outcome": {"outcome": "selected", "optionId": "deny"}}
ALLOWED = {"outcome": {"outcome": "selected", "optionId": "allow"}}


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request, scratch_home):
    return Kernel(profile=request.param, home=scratch_home / ".gemini", workflow_skill=True)


@pytest.fixture
def run(kernel, tmp_path):
    return lambda *fixes, **more: simulate(*fixes, agent=kernel, cwd=tmp_path, **more)


def saved(kernel, session):
    return kernel.store.meta(session)["tool_filter"]


def changed(editor):
    """The methods of the messages that the fix changed, apart from its entry in the commands."""
    bodies = (each.frame.body for each in editor.traffic.made_or_changed())
    return [body.get("method") for body in bodies if "availableCommands" not in str(body)]


def mcp(server, tool):
    return {"title": tool, "kind": "other", "_meta": {"mcp": {"server": server, "tool": tool}}}


def update(agent, tag, **members):
    agent.notify("session/update", {"sessionId": "s1", "update": {"sessionUpdate": tag, **members}})


async def ask(agent, id, **call):
    options = [
        {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
        {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
    ]
    params = {"sessionId": "s1", "toolCall": {"toolCallId": id, **call}, "options": options}
    return await agent.request("session/request_permission", params)


@on_mock_clock
async def test_problem_litter_and_a_filter_that_replaces_the_saved_one(kernel, run, tmp_path):
    async with run() as editor:
        assert (tmp_path / "skills").exists() == (kernel.profile == "1.5")
        await editor.resume(_meta={"agy": {"enabledTools": []}})
        assert (await editor.prompt("run ls")).text == "Refused."
        assert (await editor.prompt("mcp db drop")).text == "drop: {}"
        await editor.resume(_meta={"agy": {"disabledTools": ["run_workflow"]}})
        assert (await editor.prompt("run ls")).text == "Done."


@on_mock_clock
async def test_by_default_only_the_litter_stops(kernel, run, tmp_path):
    async with run(ToolPolicy()) as editor:
        assert (await editor.prompt("run ls ;; create a b ;; subagent")).notices == []
        assert changed(editor) == (["session/new"] if kernel.profile == "1.5" else [])
        await editor.kill_agent()
        assert (await editor.prompt("run ls")).text == "Done."
    assert not (tmp_path / "skills").exists()


@on_mock_clock
async def test_by_default_the_agent_judges_a_malformed_message(kernel, run):
    async with run(ToolPolicy()) as editor:
        with pytest.raises(RpcError, match="Invalid params"):
            await editor.request("session/prompt", {"sessionId": editor.session_id})


@pytest.mark.parametrize("how", ["option", "editor"])
@on_mock_clock
async def test_workflows_can_be_asked_for(how, tmp_path):
    kernel = Kernel(workflow_skill=True)
    async with simulate(policy(workflows=how == "option"), agent=kernel, cwd=tmp_path) as editor:
        if how == "editor":
            await editor.new_session(_meta={"antigravity": {"enabledTools": ["run_workflow"]}})
    assert (tmp_path / "skills").exists()


@pytest.mark.parametrize(
    ("disable", "outcomes"),
    [
        (["run_command"], "Refused.Done.Done.Done."),
        (["create_file"], "Done.Refused.Refused.Done."),
        (["all"], "Refused.Refused.Refused.Refused."),
    ],
)
@on_mock_clock
async def test_tools_stay_off_in_yolo_and_after_a_restart(run, disable, outcomes):
    async with run(policy(disable=disable)) as editor:
        await editor.set_mode("yolo")
        for _ in range(2):
            reply = await editor.prompt("run ls ;; edit a b c ;; create a b ;; read a ;; mcp db q")
            assert (reply.text, reply.notices) == (outcomes + "q: {}", [])
            await editor.kill_agent()


@on_mock_clock
async def test_a_kernel_that_ignores_its_filter_is_stopped(kernel, run):
    async def model(turn):
        turn.ignore_policy()
        await turn.run("Running view_file", seconds=5)

    kernel.model = model
    async with run(policy(disable=["run_command"])) as editor:
        reply = await editor.prompt("go")
    assert reply.stop_reason == "cancelled"
    assert "run_command had started" in reply.notices[0]


@on_mock_clock
async def test_the_editors_file_tools_go_too(kernel, run):
    async def model(turn):
        await turn.request("fs/read_text_file", {"path": "/a"})
        await turn.request("fs/write_text_file", {"path": "/a", "content": ""})
        await turn.request("terminal/create", {"command": "ls"})

    kernel.model = model
    files = {"readTextFile": True, "writeTextFile": True}
    async with run(policy(disable=["all"]), capabilities={"fs": files}) as editor:
        assert len((await editor.prompt("go")).notices) == 3
    assert not any(kernel.requests("initialize")[0]["clientCapabilities"]["fs"].values())


@on_mock_clock
async def test_a_cap_allows_exactly_its_tools(kernel, run):
    async with run(policy(mcp_tools=["db/select"])) as editor:
        await editor.new_session(mcpServers=SERVERS)
        assert kernel.requests("session/new")[-1]["mcpServers"] == SERVERS[:1]
        for _ in range(2):
            for order in ("mcp db drop", "mcp mail select", "mcp mail agyproxy_wait", "read a"):
                assert (await editor.prompt(order)).text == "Refused."
            for tool in ("select", "agyproxy_wait"):
                assert (await editor.prompt(f"mcp db {tool}")).text == f"{tool}: {{}}"
            await editor.kill_agent()
        assert len(editor.messages("session/request_permission")) == 4
        await editor.set_mode("yolo")
        assert (await editor.prompt("mcp db drop ;; mcp db select")).text == "Refused.select: {}"
        assert len(editor.messages("session/request_permission")) == 4


@on_mock_clock
async def test_an_editor_caps_one_session_for_good(run):
    async with run(ToolPolicy()) as editor:
        free = editor.session_id
        with pytest.raises(RpcError, match="server/tool"):
            await editor.new_session(_meta={"agyproxy": {"allowedTools": ["db/*"]}})
        capped = await editor.new_session(_meta={"agyproxy": {"allowedTools": ["db/a", "db/b"]}})
        assert (await editor.prompt("run ls ;; mcp db c")).text == "Refused.Refused."
        assert (await editor.prompt("run ls ;; mcp db c", free)).text == "Done.c: {}"
    async with run(policy(mcp_tools=["db/b", "db/c"])) as editor:
        await editor.load(capped)
        reply = await editor.prompt("mcp db a ;; mcp db b ;; mcp db c")
        assert reply.text == "Refused.b: {}Refused."


@on_mock_clock
async def test_the_stream_json_agent_is_given_the_cap():
    agent = ScriptedAgent("agyproxy-stream-json")
    async with simulate(policy(mcp_tools=["db/select", "gone/x"]), agent=agent) as editor:
        await editor.new_session(mcpServers=SERVERS)
        meta = agent.messages("session/new")[-1]["params"]["_meta"]
        assert meta == {"agyproxy": {"allowedTools": ["db/select"]}}
        reply = editor.prompt("go", "s1")
        prompt = await agent.next("session/prompt")
        for cancels, tool in enumerate(["select", "drop"]):
            call = {"title": f"db/{tool}", "rawInput": {"ServerName": "db", "ToolName": tool}}
            update(agent, "tool_call", toolCallId=tool, kind="other", status="in_progress", **call)
            await editor.idle()
            assert len(agent.messages("session/cancel")) == cancels
        agent.end_turn(prompt, "cancelled")
        await reply


@on_mock_clock
async def test_a_cap_stops_a_tool_that_was_always_allowed(run):
    async with run() as editor:
        session, editor.permission = editor.session_id, None
        reply = editor.prompt("mcp db select ;; mcp db drop")
        for _ in range(2):
            editor.choose(await editor.next("session/request_permission"), "allow_always")
        await reply
    async with run(policy(mcp_tools=["db/select"])) as editor:
        assert (await editor.load(session)).notices == []
        reply = await editor.prompt("mcp db select ;; mcp db drop")
        assert reply.text == "select: {}Refused."
        assert "withdrawn" in reply.notices[0]


@pytest.mark.parametrize(
    ("theirs", "merged", "restored"),
    [
        (
            {"enabledTools": ["view_file", "run_command"]},
            {"enabledTools": ["view_file"]},
            {"enabledTools": ["run_command", "view_file"]},
        ),
        ({"enabledTools": []}, {"enabledTools": []}, {"enabledTools": []}),
        (
            {"disabledTools": ["schedule"]},
            {"disabledTools": ["run_command", "schedule"]},
            {"disabledTools": ["schedule"]},
        ),
        ({}, {"disabledTools": ["run_command"]}, {"disabledTools": []}),
    ],
)
@pytest.mark.parametrize("source", ["editor", "saved"])
@on_mock_clock
async def test_their_filter_is_merged_and_put_back(kernel, run, source, theirs, merged, restored):
    def fixes():
        return [policy(disable=["run_command"], workflows=True)]

    async with run(*(fixes() if source == "editor" else [])) as editor:
        session = await editor.new_session(_meta={"agy": theirs})
    async with run(*fixes()) as editor:
        await editor.load(session)
        await editor.kill_agent()
        await editor.prompt("hello")
        assert saved(kernel, session) == merged
    async with run(policy(workflows=True)) as editor:
        await editor.load(session)
    assert saved(kernel, session) == restored


@on_mock_clock
async def test_a_filter_that_another_client_has_set_since_is_not_widened(kernel, run):
    async with run(policy(disable=["run_command"])) as editor:
        session = editor.session_id
    async with run() as editor:
        await editor.load(session, _meta={"agy": {"enabledTools": ["view_file"]}})
    async with run(ToolPolicy()) as editor:
        await editor.load(session)
    assert saved(kernel, session) == {"enabledTools": ["view_file"]}


@pytest.mark.parametrize("odd", [{"allow": ["view_file"]}, ["view_file"], {"enabledTools": 1}])
@on_mock_clock
async def test_a_saved_filter_of_another_shape_is_never_replaced(kernel, run, odd):
    async with run() as editor:
        session = editor.session_id
    path = kernel.home / f"antigravity-acp/conversations/{session}.meta"
    path.write_text(json.dumps({"cwd": "/work", "tool_filter": odd}))
    kernel.workflow_skill = False
    async with run(ToolPolicy()) as editor:
        await editor.load(session)
        assert (await editor.prompt("hello")).text == "hello"
    async with run(policy(disable=["run_command"])) as editor:
        await editor.load(session)
        assert "can't be read" in (await editor.prompt("hello")).error["message"]
    assert saved(kernel, session) == odd


@on_mock_clock
async def test_our_own_filter_is_put_back_in_whatever_shape_it_was_saved(kernel, run):
    save = kernel.store.save_meta
    kernel.workflow_skill = False
    kernel.store.save_meta = lambda id, meta: save(id, meta | {"tool_filter": {"x": 1}})
    async with run(policy(disable=["run_command"])) as editor:
        session = await editor.new_session(_meta={"agy": {"disabledTools": ["schedule"]}})
    async with run(policy(workflows=True)) as editor:
        await editor.load(session)
    assert kernel.requests("session/load")[-1]["_meta"]["agy"] == {"disabledTools": ["schedule"]}


@on_mock_clock
async def test_the_model_is_asked_once_to_prefer_the_editors_tools(kernel, run):
    async with run(policy(prefer_editor_tools=True)) as editor:
        await editor.new_session(mcpServers=SERVERS)
        await editor.prompt("one")
        await editor.prompt("two")
    first, second = kernel.prompts
    assert "MCP servers: db, mail" in (first.system_prompt or first.text)
    assert second.text == "two"


@on_mock_clock
async def test_on_any_agent_the_policy_fails_closed():
    agent = ScriptedAgent()
    async with simulate(policy(mcp_tools=["db/select"]), agent=agent) as editor:
        reply = editor.prompt("go")
        prompt = await agent.next("session/prompt")
        assert await ask(agent, "a", **mcp("db", "select")) == ALLOWED
        assert await ask(agent, "b") == DENIED
        assert await ask(agent, "c", rawInput={"server": "db", "tool": "select"}) == DENIED
        update(agent, "tool_call", toolCallId="d", **mcp("db", "drop"))
        assert await ask(agent, "d", **mcp("db", "select")) == DENIED
        with pytest.raises(RpcError, match="can't read"):
            await agent.request("session/request_permission", {"sessionId": "s1"})
        update(agent, "tool_call_update", toolCallId="d", status="completed")
        await agent.next("session/cancel")
        agent.end_turn(prompt, "cancelled")
        await reply


@on_mock_clock
async def test_another_protocol_version_is_refused():
    agent = ScriptedAgent()
    agent.results["initialize"]["protocolVersion"] = 2
    async with simulate(policy(disable=["all"]), agent=agent, start=False) as editor:
        with pytest.raises(RpcError, match="ACP version 2"):
            await editor.initialize()


@pytest.mark.parametrize(("check", "doubtful"), [(False, ALLOWED), (True, DENIED)])
@on_mock_clock
async def test_contradictory_and_stale_permission_requests(check, doubtful):
    agent = ScriptedAgent()
    async with simulate(policy(check_permissions=check), agent=agent) as editor:
        reply = editor.prompt("one")
        prompt = await agent.next("session/prompt")
        update(agent, "tool_call", toolCallId="a", **mcp("db", "drop"))
        assert await ask(agent, "a", **mcp("db", "drop")) == ALLOWED
        assert await ask(agent, "a", **mcp("db", "select")) == doubtful
        assert await ask(agent, "a", **mcp("mail", "drop")) == doubtful
        assert await ask(agent, "a", kind="read") == doubtful
        update(agent, "tool_call", toolCallId="b", title="rm", kind="execute")
        update(agent, "tool_call_update", toolCallId="b", kind="read")
        assert await ask(agent, "b") == doubtful
        update(agent, "tool_call", toolCallId="bg", title="x", kind="execute", status="in_progress")
        agent.end_turn(prompt)
        await reply

        reply = editor.prompt("two")
        prompt = await agent.next("session/prompt")
        assert await ask(agent, "a", **mcp("db", "drop")) == doubtful
        assert await ask(agent, "bg", kind="execute") == ALLOWED
        assert await ask(agent, "announced-later", kind="execute") == ALLOWED
        agent.end_turn(prompt)
        await reply


@on_mock_clock
async def test_checking_permissions_leaves_the_kernels_traffic_alone(run):
    async with run(policy(check_permissions=True, workflows=True)) as editor:
        for _ in range(2):
            await editor.prompt("run ls ;; edit a b c ;; create a b ;; mcp db q ;; ask ;; subagent")
        assert not changed(editor)


def test_bad_names_are_refused():
    with pytest.raises(UserError, match="nearest is 'run_command'"):
        policy(disable=["run_comand"])
    for name in ("db/*", "db", "mcp(db/x)", "a/b/c"):
        with pytest.raises(ValueError, match="server/tool"):
            policy(mcp_tools=[name])


def test_the_demo():
    assert "SKILL.md" in scenario.run(None)[-1]
    assert scenario.run(ToolPolicy)[::2] == ["agent: Refused.", "workspace: untouched"]
