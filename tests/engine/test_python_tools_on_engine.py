"""The real engine calls Python functions that middleware offers."""

from pathlib import Path

import pytest

from tests.engine.model import call_mcp_tool

EXAMPLE = Path(__file__).parents[2] / "examples/custom_tool.py"
LATECOMER = """
from agyproxy.tools import ToolProvider

class Growing(ToolProvider):
    def tools(self, session):
        more = any("more" in turn.request.text for turn in session.turns)
        return [self.first, self.latecomer] if more else [self.first]

    def first(self) -> str:
        return "from the start"

    def latecomer(self) -> str:
        return "added between turns"
"""


@pytest.mark.parametrize(
    ("version", "fixes"), [("0.1.16", "logs"), ("0.1.22", "logs"), ("0.1.22", "mcp")]
)
async def test_the_example(rig, model, fixes):
    model.script(call_mcp_tool("calendar", "add_days", start="2028-02-27", days=3), "Done.")
    async with rig.proxied("--only", fixes, "--load", str(EXAMPLE)) as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert turn.text == "Done."
    assert "Wednesday, 2028-03-01" in model.requests[-1].text


async def test_a_tool_that_is_added_between_turns(rig, model, scratch_home):
    (file := scratch_home / "growing.py").write_text(LATECOMER)
    model.script(call_mcp_tool("growing", "first"), "Done.")
    model.script(call_mcp_tool("growing", "latecomer"), "Done.")
    async with rig.proxied("--only", "mcp", "--load", str(file)) as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Go.")
        assert "latecomer" not in str(model.requests[-1].body)
        await editor.prompt(session, "Once more.")
    assert "latecomer" in model.requests[-2].system
    assert "from the start" in model.requests[-1].text
    assert "added between turns" in model.requests[-1].text
