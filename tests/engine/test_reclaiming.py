"""The real engine's processes end when they are no longer needed, and not before."""

import trio


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.1)


async def test_the_engines_of_closed_sessions_end(rig, model):
    model.always("Done.")
    async with rig.proxied() as editor:
        kept = await editor.new_session()
        await editor.prompt(kept, "Remember the walrus.")
        for _ in range(4):
            await editor.request("session/close", sessionId=await editor.new_session())
        engines = editor.engines()
        assert len(engines) == 5
        await until(lambda: not any(each.is_running() for each in engines))
        assert (await editor.prompt(kept, "Go on.")).text == "Done."
        assert len(editor.engines()) == 1
    assert "walrus" in model.requests[-1].text
