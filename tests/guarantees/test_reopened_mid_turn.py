import pytest
import trio

from agyproxy.testing import on_mock_clock, simulate


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
@on_mock_clock
async def test_a_cancel_reaches_a_turn_whose_session_was_opened_again(method):
    cancel = pytest.importorskip("antigravity_fix_cancel").CancelFix()
    async with simulate(cancel) as editor:
        reply = editor.prompt("idle")
        await editor.idle()
        params = {"sessionId": editor.session_id, "cwd": editor.cwd, "mcpServers": []}
        await editor.request(method, params)
        editor.cancel()
        await trio.sleep(2)
        assert reply.stop_reason == "cancelled"
