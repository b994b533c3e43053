"""Files as people really save them."""

import pytest

from tests.engine.model import edit_file, view_file, write_file
from tests.engine_channel.rig import asked

LATIN = b"caf\xe9\r\nE9 old\r\nna\xefve"


@pytest.mark.parametrize("buffers", [False, True])
async def test_a_file_that_is_not_utf_8_is_read_and_edited(connect, model, work, buffers):
    (path := work / "a.txt").write_bytes(LATIN)
    model.script(view_file(path), edit_file(path, "E9", "one\ntwo"))
    model.script(edit_file(path, "na⟦EF⟧ve", "na⟦EF⟧vet⟦E9⟧"), "Done.")
    async with connect(can={"fs": {"readTextFile": buffers, "writeTextFile": buffers}}) as editor:
        editor.files = {str(path): LATIN.decode(errors="replace")}
        await editor.prompt("Go")
    assert "1: caf⟦E9⟧" in model.requests[1].text
    assert asked(editor)[0]["content"][0]["newText"] == "caf⟦E9⟧\r\none\r\ntwo old\r\nna⟦EF⟧ve"
    assert path.read_bytes() == b"caf\xe9\r\none\r\ntwo old\r\nna\xefvet\xe9"
    assert not editor.messages("fs/write_text_file")


async def test_a_bom_and_line_ends_stay(connect, model, work):
    (path := work / "a.txt").write_bytes("\ufeffé\r\nb\r\n".encode())
    model.script(view_file(path), edit_file(path, "é\nb", "ü ⟦E9⟧\nb"), "Done.")
    async with connect() as editor:
        await editor.prompt("Go")
    assert "1: é" in model.requests[1].text
    assert path.read_bytes() == "\ufeffü ⟦E9⟧\r\nb\r\n".encode()


async def test_what_would_mix_encodings_is_refused(connect, model, work):
    (latin := work / "latin").write_bytes(LATIN)
    (wide := work / "wide").write_bytes("old\n".encode("utf-16"))
    model.script(edit_file(latin, "old", "né"), write_file(latin, "é", Overwrite=True))
    model.script(view_file(wide), write_file(wide, "new", Append=True), "Oh.")
    async with connect() as editor:
        reply = await editor.prompt("Go")
    assert [call["status"] for call in reply.tool_calls] == ["failed"] * 4
    said = model.requests[-1].text
    assert (said.count("Write 'é' as marks"), said.count("binary, UTF-16")) == (2, 2)
    assert (latin.read_bytes(), wide.read_bytes()) == (LATIN, "old\n".encode("utf-16"))


async def test_sound_reaches_the_model(connect, model, work):
    (path := work / "a.mp3").write_bytes(b"ID3\xff\0")
    model.script(view_file(path), "Done.")
    async with connect() as editor:
        await editor.prompt("Go")
    assert "audio/mpeg" in model.requests[1].text
