"""The one list of slash commands that the editor sees."""

from agyproxy.acp.middleware import CoreStage


class CommandList(CoreStage):
    pass
