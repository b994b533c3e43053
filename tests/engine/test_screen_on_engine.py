"""What the real engine's database adds to tool calls, live and on replay."""

import trio

from agyproxy import dig
from tests.engine.model import Call, HttpError, run_command

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
FIXES = ("--only", "tool-calls,history")


def diffs(updates):
    parts = (part for each in updates for part in each.get("content", ()) if "toolCallId" in each)
    return [(part.get("oldText"), part["newText"]) for part in parts if part["type"] == "diff"]


async def test_diffs_images_and_failures(rig, model):
    (notes := rig.workspace / "notes.txt").write_text("a\nb\nc\n")
    about = {"TargetFile": str(notes), "Description": "Notes"}
    lines = {"StartLine": 1, "EndLine": 3, "AllowMultiple": False, "Instruction": "Replace"}
    model.script(
        Call("replace_file_content", TargetContent="b", ReplacementContent="π", **about, **lines),
        Call("write_to_file", CodeContent="new\n", Overwrite=True, **about),
        HttpError(400, "Nope."),
    )
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    expected = [("a\nb\nc\n", "a\nπ\nc\n"), ("a\nπ\nc\n", "new\n")]
    async with rig.proxied(*FIXES, flags=["--mode", "yolo"]) as editor:
        session = await editor.new_session()
        assert diffs((await editor.prompt(session, "Go.", image)).updates) == expected
        replay = await editor.load(session)
        assert diffs(replay.updates) == expected
        assert [each["title"] for each in replay.of("tool_call")] == [
            "Edit notes.txt",
            "Write notes.txt",
        ]
        assert replay.of("user_message_chunk")[1]["content"] == image
        assert "The model request failed: Nope." in replay.text

        await editor.request("session/delete", sessionId=session)
        assert not list(rig.conversations.iterdir())


async def test_output_shows_while_the_command_runs(rig, model):
    gate = rig.workspace / "gate"
    command = "seq 20000; until [ -e gate ]; do sleep 0.1; done; echo last; exit 2"
    model.script(run_command(command, rig.workspace))
    model.always("Done.")

    def text(frame):
        parts = dig(frame, "params", "update", "content")
        return dig(parts[0], "content", "text") if isinstance(parts, list) else ""

    async with rig.proxied(*FIXES, flags=["--mode", "yolo"]) as editor:
        session = await editor.new_session()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(editor.prompt, session, "Go.")
            await editor.frame(lambda frame: text(frame).endswith("19999\n20000\n```"))
            gate.touch()
        last = await editor.frame(lambda frame: "Exit code 2" in text(frame))
    assert last["params"]["update"]["status"] == "failed"
