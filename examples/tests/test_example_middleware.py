import sys

import pytest
import trio

from agyproxy.recording import read
from agyproxy.recording.replay import replay
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, on_mock_clock, simulate, spawned
from examples import deny_commands, notify_when_done, redact_secrets, slash_commands, token_budget
from tests.recording.test_replay_command import SAMPLE


@on_mock_clock
async def test_keys_are_redacted_from_text_and_attachments():
    key = "AIza" + "x" * 35
    attached = {"type": "resource", "resource": {"uri": "file:///.env", "text": f"KEY={key}"}}
    async with simulate(redact_secrets.RedactSecrets()) as editor:
        reply = await editor.prompt([{"type": "text", "text": f"Use {key}."}, attached])
        assert key not in str(editor.agent.received)
        assert "Use [redacted]." in editor.agent.prompts[0].text
        assert reply.notices == ["A secret was removed from your prompt."]
        assert not (await editor.prompt("A task-like-this-one-is-not-a-key.")).notices


@on_mock_clock
async def test_a_broken_pattern_stops_the_prompt():
    broken = redact_secrets.RedactSecrets.configured(patterns=["("])
    async with simulate(broken, allow_faults=True) as editor:
        assert (await editor.prompt("hello")).error
        assert not editor.agent.prompts


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ("rm -fr build", True),
        ("cd x && rm build --recursive", True),
        ("git push origin -f", True),
        ("git push origin my-fix", False),
        ("rm my-report.txt", False),
    ],
)
@on_mock_clock
async def test_only_dangerous_commands_are_refused(command, refused):
    async with simulate(deny_commands.DenyCommands()) as editor:
        reply = await editor.prompt(f"run {command}")
        assert ("Refused." in reply.text) == bool(reply.notices) == refused
        assert bool(editor.messages("session/request_permission")) != refused


@on_mock_clock
async def test_the_rule_holds_in_yolo_and_the_rest_runs_unasked():
    async with simulate(deny_commands.DenyCommands()) as editor:
        await editor.set_mode("yolo")
        assert (await editor.prompt("run rm -r x ;; run ls")).text == "Refused.Done."
        assert not editor.messages("session/request_permission")


@on_mock_clock
async def test_each_session_has_its_own_budget():
    async with simulate(token_budget.TokenBudget.configured(tokens=20_000)) as editor:
        assert not (await editor.prompt("one")).notices
        assert (await editor.prompt("two")).notices == ["That used the last of 20,000 tokens."]
        assert "has used its 20,000" in (await editor.prompt("three")).error["message"]
        await editor.new_session()
        assert (await editor.prompt("four")).text == "four"


@pytest.fixture
def notifications(monkeypatch):
    async def notify(self, message):
        messages.append(message)

    messages = []
    monkeypatch.setattr(notify_when_done.NotifyWhenDone, "notify", notify)
    return messages


@on_mock_clock
async def test_only_long_turns_that_were_not_cancelled_notify(notifications):
    async with simulate(notify_when_done.NotifyWhenDone()) as editor:
        await editor.prompt("sleep 5")
        await editor.prompt("sleep 90")
        reply = editor.prompt("sleep")
        await trio.sleep(60)
        editor.cancel()
        await reply
    assert notifications == ["The agent finished after 90 s."]


@on_mock_clock
async def test_a_replay_notifies_nobody(notifications):
    result = await replay(read(SAMPLE)[0], notify_when_done.NotifyWhenDone.configured(seconds=0))
    assert result.seen().text
    assert notifications == []


async def test_the_notification_is_the_commands_last_argument(capfd):
    command = [sys.executable, "-c", "import sys; print(sys.argv[1:], file=sys.stderr)"]
    await notify_when_done.NotifyWhenDone.configured(command=command).notify("Done; $x")
    assert capfd.readouterr().err.strip() == "['Done; $x']"


async def test_the_examples_work_together_with_every_fix(tmp_path):
    modules = (deny_commands, notify_when_done, redact_secrets, slash_commands, token_budget)
    flags = [word for module in modules for word in ("--load", module.__file__)]
    async with spawned(*AGYPROXY, *flags, "--", *SIMULATED_KERNEL, cwd=tmp_path) as editor:
        assert (await editor.prompt("/where")).text.startswith(f"In {tmp_path}, with gemini")
        assert "look for races" in (await editor.prompt("/review races")).text
        assert "Refused." in (await editor.prompt("run sudo make")).text
        commands = editor.seen().of_kind("available_commands_update")[-1]["availableCommands"]
        assert {"where", "review", "logout"} <= {command["name"] for command in commands}
