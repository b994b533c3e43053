"""pi and Oh My Pi on Google's real engine, with a scripted model."""

import json
import os
import re

import pytest

from tests.engine.model import Call, Reply, run_command
from tests.engine_channel.rig import config_toml
from tests.hosts.rig import text_of

pytestmark = pytest.mark.parametrize("host", ["pi", "omp"])


def test_the_model_sees_a_schema_and_gets_32_kb_whole(machine, rig, model):
    machine.set_up(rig.command())
    lines = [f"line {number:03} {'x' * 119}" for number in range(256)]
    (machine.workspace / "big.txt").write_text("\n".join(lines))
    model.script(Call("mcp_host_bash", command="cat big.txt"), Reply("Read it.", prompt=9000))
    with machine.started(model="agyproxy/default") as host:
        reply = host.prompt("Read big.txt.")
        assert text_of(reply) == "Read it.", reply
        assert host.dialogs() == []
    first, second = model.requests
    declared = {
        each["name"]: each for tool in first.body["tools"] for each in tool["functionDeclarations"]
    }
    assert '"command"' in json.dumps(declared["mcp_host_bash"])
    assert "run_command" not in declared
    assert "\n".join(lines) in second.text


def test_a_long_turn_is_counted_whole_and_is_no_overflow(machine, rig, model):
    machine.set_up(rig.command())
    steps = [Call("mcp_host_bash", command=f"echo {number}") for number in range(14)]
    model.script(*(Reply(step, prompt=100_000) for step in [*steps, "Done."]))
    with machine.started(model="agyproxy/default") as host:
        reply = host.prompt("Count.")
        assert text_of(reply) == "Done.", reply
        assert 100_000 <= reply["usage"]["totalTokens"] < 110_000
        assert reply["usage"]["input"] < 110_000
        # Oh My Pi keeps the earlier calls apart. Its `total` adds up how full the context was.
        apart = reply["usage"].get("orchestration", {}).get("input", 0)
        assert host.ask("get_session_stats")["tokens"]["input"] + apart == 1_500_000
        assert not any("compaction" in event["type"] for event in host.events)


@pytest.mark.parametrize("api", ["gemini", "openai"])
def test_a_command_and_an_edit_on_the_engine_channel(machine, model, api):
    config = machine.home / ".config/agyproxy/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(config_toml(model, api))
    machine.agyproxy("setup", machine.host, "--yes", "--no-download")
    machine.configure(antigravityTools=True)
    note = machine.workspace / "note.txt"
    model.script(
        Call("mcp_host_bash", command="echo $((6 * 7))"),
        Call("mcp_host_write", path="note.txt", content="by the host\n"),
        run_command("cat note.txt >copy.txt", machine.workspace),
        "Done.",
    )
    with machine.started(model="agyproxy/default") as host:
        host.pick = lambda dialog: "Allow"
        reply = host.prompt("Write a note, and copy it.")
        assert text_of(reply) == "Done.", reply
        (approval,) = host.dialogs()
    assert "cat note.txt" in approval
    assert "42" in model.requests[1].text
    assert note.read_text() == note.with_name("copy.txt").read_text() == "by the host\n"


def test_a_slow_tool_survives_and_the_hosts_overrides_apply(machine, rig, model):
    machine.set_up(rig.command())
    machine.configure(env={"AGYPROXY_MCP_RELAY_AFTER": "3"})
    prices = {"input": 2, "output": 0, "cacheRead": 0, "cacheWrite": 0}
    overrides = {"default": {"contextWindow": 50_000, "cost": prices}}
    file = "models.json" if machine.host == "pi" else "models.yml"
    (machine.home / f".{machine.host}/agent" / file).write_text(
        json.dumps({"providers": {"agyproxy": {"modelOverrides": overrides}}})
    )
    os.mkfifo(pipe := machine.workspace / "pipe")

    def collect(request):
        """The model is told that the call still runs. Only then does the tool finish."""
        pipe.write_text("at last")
        call_id = re.search(r'"call_id": "([^"]+)"', request.text)[1]
        return Reply(Call("mcp_host_agyproxy_wait", call_id=call_id), prompt=1000)

    slow = Call("mcp_host_bash", command="cat pipe")
    model.script(Reply(slow, prompt=1000), collect, Reply("Done.", prompt=1000))
    with machine.started(model="agyproxy/default") as host:
        reply = host.prompt("Wait for it.")
        assert text_of(reply) == "Done.", reply
        assert reply["usage"]["cost"]["total"] == pytest.approx(3000 * 2 / 1e6)
        assert host.ask("get_state")["model"]["contextWindow"] == 50_000
        assert host.dialogs() == []
    assert "at last" in model.requests[-1].text
