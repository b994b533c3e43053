"""Two slash commands: one that answers by itself, and one that prompts the model."""

from agyproxy import Prompt, SlashCommands, slash_command


class Shortcuts(SlashCommands):
    """Add /where and /review."""

    @slash_command("Show this session's folder, model and mode")
    async def where(self, request: Prompt, argument: str) -> str:
        session = self.session(request)
        return f"In {session.cwd}, with {session.model}, in the mode {session.mode}."

    @slash_command("Review the uncommitted changes", hint="what to look for")
    async def review(self, request: Prompt, argument: str) -> Prompt:
        focus = argument or "bugs"
        return request.appending(f"Read `git diff HEAD` and look for {focus}. Change nothing.")
