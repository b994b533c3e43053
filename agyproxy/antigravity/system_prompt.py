"""The text that Google's agents append to their system prompt, from a session's `_meta`."""

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import InitializeResult, OpenSession


def takes_appended_prompt(agent: InitializeResult) -> bool:
    return agent.supports("_meta", "antigravity", "systemPrompt", "append")


def appended_prompt(request: OpenSession) -> str:
    text = dig(request.meta, "antigravity", "systemPrompt", "append")
    return text if isinstance(text, str) else ""


def with_appended_prompt(request: OpenSession, text: str) -> OpenSession:
    """The request with this text in place of its own; itself, if that says the same."""
    if appended_prompt(request).strip() == text:
        return request
    theirs = request.meta.get("antigravity")
    ours = {**(theirs if isinstance(theirs, dict) else {}), "systemPrompt": {"append": text}}
    if not text:
        del ours["systemPrompt"]
    return attrs.evolve(request, meta={**request.meta, "antigravity": ours})
