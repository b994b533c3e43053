"""`loops` and `text` on the engine channel."""

from tests.engine.model import view_file


async def test_a_loop_of_reads_is_interrupted_and_the_reply_is_cleaned(connect, model, work):
    (work / "a.txt").write_text("alpha\n")
    model.script("So $a \\le b$.", when=lambda request: "You were interrupted" in request.text)
    model.always(view_file(work / "a.txt"))
    async with connect() as editor:
        reply = await editor.prompt("Go")
    assert (reply.stop_reason, reply.text) == ("end_turn", "So a ≤ b.")
    assert reply.notices[0].startswith("Stopping a loop: `Read a.txt` 8 times")
