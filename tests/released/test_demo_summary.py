import sys

from click.testing import CliRunner

from agyproxy.cli import demo


def test_the_demo_ends_with_a_summary_and_commands_that_can_be_typed(monkeypatch):
    monkeypatch.setattr(sys, "argv", [".venv/bin/agyproxy"])
    done = CliRunner().invoke(demo.command, ["errors", "cancel"], env={"PATH": ""})
    summary = " ".join(done.stdout.partition("Summary")[2].split())
    assert "Changed what the editor got (2 of 2 fixes): cancel errors" in summary
    assert ".venv/bin/agyproxy setup .venv/bin/agyproxy login" in summary


def test_the_summary_of_thirty_fixes_fits_a_screen():
    scenes = [demo._Scene(f"system-prompt-{n}", "", [], ["fixed"] * n) for n in range(30)]
    lines = demo.Console(width=80).render_lines(demo._summary(scenes))
    text = ["".join(segment.text for segment in line).strip() for line in lines]
    assert len(text) < 24
    assert text[text.index("Changed nothing (1 of 30 fixes):") + 1] == "system-prompt-0"
