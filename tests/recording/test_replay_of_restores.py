from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned
from tests.recording.test_replay_command import differences


async def test_restored_and_reloaded_sessions_replay_alike(tmp_path):
    path, flags = tmp_path / "r.jsonl", ("-m", "gemini-3.1-pro")
    command = (*AGYPROXY, *flags, "--record", path, "--", *SIMULATED_KERNEL)
    async with spawned(*command, cwd=tmp_path) as editor:
        for prompt in ("say one", "crash 3", "say two"):
            await editor.prompt(prompt)
        await editor.load()
    assert "session/resume" in path.read_text(encoding="utf-8")
    assert differences(path, *flags) == []
