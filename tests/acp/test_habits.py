from pathlib import Path

import attrs
import pytest

from agyproxy import Habits, Initialize, SlashCommands, UserError, slash_command
from agyproxy.testing import on_mock_clock, simulate


@pytest.mark.parametrize(
    ("name", "habit"),
    [
        ("zed", "forgets_errors"),
        ("Paseo", "hides_choices"),
        ("CodeCompanion.nvim", "hides_choices"),
        ("avante.nvim", "picks_by_itself"),
        ("vscode-acp-client", "repeats_plans"),
    ],
)
def test_an_editor_is_known_by_the_name_that_it_sends(name, habit):
    assert getattr(Initialize(protocol_version=1, client_info={"name": name}).habits, habit)
    assert Initialize(protocol_version=1, client_info={"name": f"not {name}"}).habits == Habits()


def test_the_manual_lists_every_habit():
    page = (Path(__file__).parents[2] / "docs/editors.md").read_text(encoding="utf-8")
    assert [each.name for each in attrs.fields(Habits) if f"`{each.name}`" not in page] == []


@on_mock_clock
async def test_toad_sees_why_a_command_failed():
    class Failing(SlashCommands):
        @slash_command("Fail")
        async def fail(self, request, argument):
            raise UserError("Name a file.")

    async with simulate(Failing(), start=False) as editor:
        await editor.initialize("toad")
        await editor.new_session()
        assert (await editor.prompt("/fail")).error["data"] == {"details": "Name a file."}
