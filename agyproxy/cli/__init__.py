"""The command line. Each command is a module here, and fixes add more by entry points."""

from agyproxy._importing import collecting_only_young

with collecting_only_young():
    from agyproxy.cli._root import main
    from agyproxy.cli._running import run
    from agyproxy.cli._settings import agent_command, offer_install

__all__ = ["agent_command", "main", "offer_install", "run"]
