"""docs/channels.md, held against the installed fixes."""

import re
from pathlib import Path

import pytest

from agyproxy.antigravity.channels import engine, stream_json
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate

ROOT = Path(__file__).parents[2]
AGENTS = [
    Kernel,
    lambda: ScriptedAgent("Antigravity ACP Server"),
    lambda: ScriptedAgent(stream_json.CHANNEL.agent_name),
    lambda: ScriptedAgent(engine.CHANNEL.agent_name),
    ScriptedAgent,
]


@pytest.mark.parametrize(
    "column", range(5), ids=["kernel", "cli", "stream-json", "engine", "other"]
)
@on_mock_clock
async def test_the_table_of_fixes(column):
    page = (ROOT / "docs/channels.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|((?: (?:yes|no) \|){5})$", page)
    documented = {name: cells.split("|")[column].strip() == "yes" for name, cells in rows}
    fixes = [each for each in Settings().middleware() if (ROOT / "fixes" / each.name).is_dir()]
    async with simulate(*fixes, agent=AGENTS[column](), start=False) as editor:
        await editor.initialize()
        actual = {each.name: each in editor.proxy.active for each in fixes}
    assert {name: documented.get(name) for name in actual} == actual
    assert all((ROOT / "fixes" / name).is_dir() for name in documented)
