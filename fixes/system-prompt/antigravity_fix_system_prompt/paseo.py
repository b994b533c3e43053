"""Paseo sends no system prompt. It writes one into its file for the agent."""

import glob
import json
import os
from pathlib import Path

import trio

from agyproxy import dig

_MAX_CHARACTERS = 200_000
_SECONDS_TO_APPEAR = 0.5
_SECONDS_BETWEEN_TRIES = 0.05


def agent_id() -> str | None:
    """The id of the Paseo agent that this process serves, if any."""
    id = os.environ.get("PASEO_AGENT_ID", "")
    return id if id and "/" not in id and "\\" not in id else None


def read(agent_id: str) -> list[str] | None:
    """The daemon's text and the agent's own, or None if Paseo has yet to write them."""
    agents = Path(os.path.expanduser(os.environ.get("PASEO_HOME") or "~/.paseo"), "agents")
    name = glob.escape(f"{agent_id}.json")
    for path in (*agents.glob(f"*/{name}"), *agents.glob(name)):
        try:
            metadata = dig(json.loads(path.read_bytes()), "persistence", "metadata")
        except (OSError, ValueError):
            continue
        if isinstance(metadata, dict):
            texts = (metadata.get(key) for key in ("daemonAppendSystemPrompt", "systemPrompt"))
            return [text.strip()[:_MAX_CHARACTERS] for text in texts if isinstance(text, str)]
    return None


async def wait_and_read(agent_id: str) -> list[str]:
    """Paseo writes the file only after `session/new`, so the first prompt can beat it."""
    with trio.move_on_after(_SECONDS_TO_APPEAR):
        while True:
            if (texts := await trio.to_thread.run_sync(read, agent_id)) is not None:
                return texts
            await trio.sleep(_SECONDS_BETWEEN_TRIES)
    return []
