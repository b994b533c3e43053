import json
import sys

import click

from agyproxy import UserError
from agyproxy.cli import agent_command, run
from tests.live.judge import CURED, NEEDED, PARTLY_CURED, UNKNOWN, judge


@agent_command
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(settings, as_json):
    """Find out which fixes your own signed-in kernel, or COMMAND, still needs.

    It sends about a dozen short prompts, which use your quota and stay in your session list.
    """
    launch, verdicts = settings.launch(), {}
    for name, plugin in sorted(settings.plugins.items()):
        if plugin.installed and settings.enabled(plugin):
            click.echo(f"Checking {name}", err=True)
            verdicts[name] = run(judge, name, launch)
    if as_json:
        report = {name: {"verdict": v, "reason": reason} for name, (v, reason) in verdicts.items()}
        click.echo(json.dumps(report, indent=2))
        return
    for heading in (NEEDED, CURED, PARTLY_CURED, UNKNOWN):
        lines = [f"  {name}: {reason}" for name, (v, reason) in verdicts.items() if v == heading]
        click.echo("\n".join([f"{heading.capitalize()}:", *(lines or ["  none"])]))


try:
    command(prog_name="python -m tests.live")
except (UserError, OSError) as error:
    sys.exit(str(error))
