import os
import sys

import attrs
import pytest
import trio

from agyproxy import Launch, Middleware, RpcError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_login import Login
from antigravity_fix_login.demo import scenario

DIALOGS = {"elicitation": {"url": {}}}
OAUTH = {"methodId": "oauth-personal"}
LINK = "https://accounts.google.com/"
posix = pytest.mark.skipif(sys.platform == "win32", reason="uses shell scripts")


def signed_out(stream="stderr"):
    return Kernel(attrs.evolve(Kernel().release, link_stream=stream), signed_in=False)


def installed(folder, **env):
    program = folder / "agy_acp_server.par"
    program.touch(0o755)
    return Launch((str(program), "--uid="), env)


@on_mock_clock
async def test_problem_the_editor_never_gets_the_link():
    async with simulate(agent=signed_out(), start=False) as editor:
        await editor.initialize(**DIALOGS)
        with pytest.raises(RpcError, match="Timed out"):
            await editor.request("authenticate", OAUTH)
        assert LINK not in str(editor.received)


def test_demo():
    assert "Timed out" in scenario.run(None)[-1]
    assert scenario.run(Login) == [f"dialog: {LINK}o/oauth2/v2/auth?…", "answer: authenticate"]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@on_mock_clock
async def test_the_link_comes_as_a_dialog(stream):
    async with simulate(Login(), agent=signed_out(stream), start=False) as editor:
        await editor.initialize(**DIALOGS)
        id = editor.start("authenticate", OAUTH)
        dialog = await editor.next("elicitation/create")
        assert dialog["params"]["url"].startswith(LINK)
        assert dialog["params"]["requestId"] == id
        editor.answer(dialog, {"action": "accept"})
        await trio.sleep(200)
        editor.agent.finish_sign_in()
        assert (await editor.answer_to(id))["result"] == {}
        complete = await editor.next("elicitation/complete")
        assert complete["params"]["elicitationId"] == dialog["params"]["elicitationId"]
        await editor.new_session()
        assert len(editor.agent.starts) == 1


@on_mock_clock
async def test_a_declined_dialog_ends_the_wait_and_an_ignored_one_is_withdrawn():
    async with simulate(Login(), agent=signed_out(), start=False) as editor:
        await editor.initialize(**DIALOGS)
        id = editor.start("authenticate", OAUTH)
        editor.answer(await editor.next("elicitation/create"), {"action": "decline"})
        assert (await editor.answer_to(id))["error"]["message"] == "The sign-in was declined."
        id = editor.start("authenticate", OAUTH)
        dialog = await editor.next("elicitation/create")
        editor.agent.finish_sign_in()
        assert "result" in await editor.answer_to(id)
        assert (await editor.next("$/cancel_request"))["params"]["requestId"] == dialog["id"]


@pytest.mark.parametrize("capabilities", [{}, DIALOGS])
@on_mock_clock
async def test_a_sign_in_that_expires_shows_in_the_session_and_holds_off_restarts(capabilities):
    other = Middleware()
    async with simulate(other, Login(), capabilities=capabilities) as editor:
        editor.agent.expired = True
        await editor.kill_agent()
        reply = editor.prompt("hello")
        await trio.sleep(30)
        if capabilities:
            dialog = await editor.next("elicitation/create")
            assert dialog["params"]["sessionId"] == editor.session_id
        else:
            assert LINK in reply.notices[0]
        other.start_soon(other.restart_agent, "a test")
        await trio.sleep(30)
        assert editor.agent.starts[1].status is None
        editor.agent.finish_sign_in()
        await reply
        await editor.idle()
        assert editor.agent.starts[1].status is not None


@posix
@on_mock_clock
async def test_with_no_way_to_show_it_the_link_comes_in_an_error(tmp_path):
    launch = installed(tmp_path, SSH_TTY="/dev/pts/0")
    async with simulate(Login(), agent=signed_out(), start=False, launch=launch) as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match=f"(?s){LINK}.*agyproxy login") as raised:
            await editor.request("authenticate", OAUTH)
        assert (raised.value.detail("kind"), trio.current_time() < 60) == ("sign_in", True)


@posix
async def test_the_browser_is_opened_by_us_in_a_session_of_its_own(tmp_path):
    fifo, fake = tmp_path / "opened", tmp_path / "browser"
    os.mkfifo(fifo)
    report = f"import os, sys\nprint(os.getsid(0), sys.argv[1], file=open({str(fifo)!r}, 'w'))"
    fake.write_text(f"#!{sys.executable}\n{report}")
    fake.chmod(0o755)
    launch = installed(tmp_path, BROWSER=str(fake), PATH=str(tmp_path))
    async with simulate(Login(), agent=signed_out(), start=False, launch=launch) as editor:
        await editor.initialize()
        id = editor.start("authenticate", OAUTH)
        session, link = (await trio.Path(fifo).read_text()).split()
        editor.agent.finish_sign_in()
        assert "result" in await editor.answer_to(id)
    assert int(session) != os.getsid(0)
    assert link.startswith(LINK)
    assert editor.agent.starts[0].env["BROWSER"].endswith("opener.sh")


@posix
@pytest.mark.parametrize(
    ("caller", "users", "opened"),
    [
        ("agy_acp_server.par", "{}", False),
        ("dev-server", "{}", True),
        ("dev-server", "missing:{} %s", True),
        ("dev-server", "none", False),
        ("dev-server", None, True),
    ],
)
async def test_only_the_kernels_own_link_is_kept_from_the_browser(tmp_path, caller, users, opened):
    # With a terminal and no desktop, this is Python's default browser.
    fake, link = tmp_path / "www-browser", "http://127.0.0.1/?a=1&b=$(c)"
    fake.write_text('#!/bin/sh\nprintf %s "$1"')
    fake.chmod(0o755)
    if users is None and sys.platform == "darwin":
        pytest.skip("it would open the real browser")
    chosen = {"BROWSER": users.format(fake)} if users else {}
    launch = installed(tmp_path, PATH=str(tmp_path), TERM="dumb", **chosen)
    env = (await Login().launch(launch)).env
    (tmp_path / caller).write_text('"$BROWSER" "$1"; :')
    command = ["/bin/sh", tmp_path / caller, link]
    done = await trio.run_process(command, env=env, capture_stdout=True, capture_stderr=True)
    assert (done.stdout.decode(), done.stderr) == (link * opened, b"")


@posix
async def test_on_a_macs_desktop_the_browser_is_left_to_the_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "BROWSER" not in (await Login().launch(installed(tmp_path))).env
    assert "BROWSER" in (await Login().launch(installed(tmp_path, SSH_TTY="/dev/ttys0"))).env


@on_mock_clock
async def test_a_sign_in_from_a_terminal_reaches_a_running_editor():
    agent = ScriptedAgent("antigravity-acp")
    del agent.results["session/new"]
    async with simulate(Login(), agent=agent, start=False) as editor:
        await editor.initialize()
        for starts in ([1], [1, 2]):
            id = editor.start("session/new", {"cwd": "/work", "mcpServers": []})
            for start in starts:
                request = await agent.next("session/new")
                assert agent.starts == start
                if start == 1:
                    agent.refuse(request, "Authentication required", -32000)
                else:
                    agent.answer(request, {"sessionId": "s1"})
            assert ("result" in await editor.answer_to(id)) == (start == 2)


@on_mock_clock
async def test_someone_who_stays_signed_out_costs_one_restart_an_attempt():
    async with simulate(Login(), agent=signed_out(), start=False) as editor:
        await editor.initialize()
        for attempt in (1, 2, 3):
            with pytest.raises(RpcError, match="Authentication required"):
                await editor.new_session()
            assert len(editor.agent.starts) == attempt
        assert editor.agent.requests("authenticate") == []


@on_mock_clock
async def test_terminal_authentication_is_offered_where_the_editor_has_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["agyproxy", "--channel", "kernel"])
    capabilities = {"auth": {"terminal": True}, "_meta": {"terminal-auth": True}}
    async with simulate(Login(), capabilities=capabilities) as editor:
        method = editor.handshake["authMethods"][-1]
        assert (method["type"], method["args"]) == ("terminal", ["login"])
        assert method["_meta"]["terminal-auth"]["args"][-3:] == ["login", "--channel", "kernel"]
        await editor.request("authenticate", {"methodId": method["id"]})
        assert editor.agent.requests("authenticate") == []


@on_mock_clock
async def test_left_alone_when_signed_in():
    async with simulate(Login(), capabilities=DIALOGS) as editor:
        await editor.request("authenticate", OAUTH)
        await editor.prompt("hello")
    assert list(editor.traffic.made_or_changed()) == []


@on_mock_clock
async def test_a_link_that_the_model_quotes_is_not_shown():
    line = f"Open the following link to authenticate the ACP server: {LINK}"
    async with simulate(fix := Login(), agent=signed_out(), start=False) as editor:
        await editor.initialize(**DIALOGS)
        fix.stderr(line)
        editor.agent.delays["session/new"] = 5
        id = editor.start("session/new", {"cwd": "/work", "mcpServers": []})
        await trio.sleep(1)
        fix.stderr(f'RAW WS MSG: {{"text":"{line}"}}')
        await editor.answer_to(id)
        assert editor.messages("elicitation/create") == []


@on_mock_clock
async def test_left_alone_on_another_agent():
    launch, capabilities = Launch(("other",)), {"auth": {"terminal": True}}
    agent = ScriptedAgent()
    async with simulate(Login(), agent=agent, launch=launch, capabilities=capabilities) as editor:
        assert "authMethods" not in editor.handshake
        assert await Login().launch(launch) is launch


@on_mock_clock
async def test_signed_out_the_message_names_the_command():
    async with simulate(Login(), agent=signed_out(), start=False) as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match="run `agyproxy login`") as refusal:
            await editor.new_session()
        assert refusal.value.code == -32000
