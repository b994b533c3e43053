import pytest

from agyproxy import Middleware
from agyproxy.testing import on_mock_clock, simulate


@pytest.mark.parametrize("name", ["PlanApproval", "ToolListing"])
@on_mock_clock
async def test_middleware_may_be_named_like_an_unlisted_stage(name):
    async with simulate(own := type(name, (Middleware,), {})(), installed=True) as editor:
        assert own in editor.proxy.active
        assert "run_command" in (await editor.prompt("/tools")).text
