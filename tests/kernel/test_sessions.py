import re

import pytest
import trio

from agyproxy.testing.kernel import Kernel


async def restart(launch, peer, method="session/resume", **params):
    peer.kernel.crash()
    await trio.sleep(1)
    again = await launch(peer.kernel, session=False)
    return again, await again.open(method, peer.session, **params)


def asked(peer):
    return [frame for frame in peer.frames if frame.get("method") == "session/request_permission"]


async def test_it_writes_compact_ascii_and_echoes_the_protocol_version(launch, autojump_clock):
    peer = await launch()
    assert (await peer.call("initialize", protocolVersion=2))["protocolVersion"] == 2
    await peer.begin("π")
    assert b'{"content":{"text":"\\u03c0","type":"text"}' in await peer.line()


async def test_the_old_release_is_flat_and_reports_no_usage(launch, autojump_clock):
    peer = await launch(Kernel("1.2.1"))
    options = (await peer.open())["configOptions"]
    assert [option["id"] for option in options] == ["model", "mode"]
    assert len(options[0]["options"]) == 11
    assert await peer.prompt("/usage") == {"stopReason": "end_turn"}
    assert (peer.text, peer.updates("usage_update")) == ("/usage", [])


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(("profile", "mode"), [("1.5", "auto_edit"), ("1.2.1", "default")])
async def test_what_a_restart_keeps(launch, tmp_path, on_disk, profile, mode, autojump_clock):
    peer = await launch(Kernel(profile, home=tmp_path if on_disk else None))
    meta = {
        "agy": {"disabledTools": ["view_file"]},
        "antigravity": {"systemPrompt": {"append": "x"}},
    }
    await peer.open(_meta=meta)
    await peer.call("session/set_mode", sessionId=peer.session, modeId="auto_edit")
    await peer.call("session/set_model", sessionId=peer.session, modelId="gemini-3.1-pro-low")
    peer.choice = "allow_always"
    await peer.prompt("run ls")
    assert [frame["id"] for frame in asked(peer)] == [0]

    peer, _ = await restart(launch, peer)
    await peer.prompt("run ls ;; read a ;; history")
    assert peer.text.startswith('Done.Refused.["run ls", "Done."')
    assert not asked(peer)
    first, second = peer.kernel.prompts
    assert first.system_prompt == ("x" if profile == "1.5" else None)
    assert first.model == "gemini-3.1-pro-low"
    assert (second.mode, second.model) == (mode, "gemini-3.8-flash-high")
    assert second.system_prompt is None
    assert [start.status for start in peer.kernel.starts] == [-9, None]


async def test_a_new_filter_replaces_the_saved_one(launch, autojump_clock):
    peer = await launch()
    await peer.open(_meta={"antigravity": {"enabledTools": []}})
    peer, _ = await restart(launch, peer, _meta={"antigravity": {"disabledTools": ["edit_file"]}})
    await peer.prompt("read ;; edit")
    assert peer.text == "Done.Refused."


@pytest.mark.parametrize(("mode", "questions"), [("default", 3), ("auto_edit", 2), ("yolo", 1)])
async def test_modes_decide_what_is_asked(launch, mode, questions, autojump_clock):
    peer = await launch()
    await peer.call(
        "session/set_config_option", sessionId=peer.session, configId="mode", value=mode
    )
    await peer.prompt("edit ;; run ls ;; ask")
    assert len(asked(peer)) == questions


async def test_refusals(launch, autojump_clock):
    peer = await launch()
    session = peer.session
    answers = [
        await peer.call("session/set_mode", sessionId=session, modeId="plan"),
        await peer.call("session/close", sessionId=session),
        await peer.call("session/cancel", sessionId=session),
        await peer.call("session/load", sessionId=session, cwd="/"),
        await peer.open(mcpServers=[{"name": "a", "url": "http://127.0.0.1/", "headers": {}}]),
        await peer.open("session/resume", "unknown"),
        await peer.prompt("hello"),
    ]
    codes = [-32602, -32601, -32601, -32602, -32602, -32002, -32603]
    assert [answer["code"] for answer in answers] == codes


async def test_skills_come_only_from_the_kernels_roots(launch, tmp_path, autojump_clock):
    for root in (".agents/skills/known", ".codex/skills/foreign"):
        (tmp_path / root).mkdir(parents=True)
        (tmp_path / root / "SKILL.md").touch()
    peer = await launch()
    await peer.open(cwd=str(tmp_path))
    for text in ("/known now", "/foreign", "/usage"):
        await peer.prompt(text)
    assert [prompt.skill for prompt in peer.kernel.prompts] == ["known", None]
    assert re.search(r"Session total:\*\* [\d,]+ tokens", peer.text)


async def test_the_workflow_skill_is_written_unless_filtered_out(launch, tmp_path, autojump_clock):
    peer = await launch(Kernel(workflow_skill=True), session=False)
    await peer.open(cwd=str(tmp_path), _meta={"agy": {"disabledTools": ["run_workflow"]}})
    assert not (tmp_path / "skills").exists()
    await peer.open(cwd=str(tmp_path))
    assert (tmp_path / "skills/system/run-workflow/SKILL.md").exists()


@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
async def test_signing_in_and_out(launch, profile, autojump_clock):
    peer = await launch(Kernel(profile, signed_in=False), session=False)
    assert (await peer.open())["code"] == -32000
    assert "Timed out" in (await peer.call("authenticate", methodId="oauth-personal"))["message"]
    assert trio.current_time() == 300
    assert b"Open the following link" in (peer.stderr if profile == "1.5" else peer.junk[0])

    attempt = await peer.start("authenticate", methodId="oauth-personal")
    await peer.listen(1)
    peer.kernel.finish_sign_in()
    assert await peer.answer(attempt) == {}
    peer = await launch(peer.kernel)
    await peer.prompt("/logout")
    assert (await peer.prompt("hello"))["data"] == {"reason": "logged_out"}


@pytest.mark.parametrize(
    ("settings", "argv", "status", "words"),
    [
        ({"start_failure": "avx"}, [], -4, b"avx enabled"),
        ({"platform": "linux"}, [], -6, b"LookupGIDByGroupName"),
        ({"platform": "darwin"}, ["--uid="], 1, b"Unknown command line flag"),
        ({"platform": "linux"}, ["--uid="], None, b"Starting"),
    ],
)
async def test_start_failures(launch, settings, argv, status, words, autojump_clock):
    peer = await launch(Kernel(**settings), session=False, argv=["kernel", *argv])
    await trio.sleep(1)
    assert peer.kernel.starts[0].status == status
    assert words in peer.stderr


async def test_the_harness_is_found_beside_the_program_or_by_its_variable(
    launch, tmp_path, autojump_clock
):
    (harness := tmp_path / "localharness_external").touch()
    kernel = Kernel(check_harness=True)
    assert not (await launch(kernel, argv=[str(tmp_path / "bin/kernel")])).session
    assert (await launch(kernel, argv=[str(tmp_path / "kernel")])).session
    assert (await launch(kernel, env={"ANTIGRAVITY_HARNESS_PATH": str(harness)})).session
