"""Where the kernel keeps its files."""

import os
from collections.abc import Mapping
from pathlib import Path


def gemini_home(env: Mapping[str, str] = os.environ) -> Path:
    """The `.gemini` folder of a kernel that runs with `env`, such as `view.launch.env`."""
    named = env.get("GEMINI_HOME") or os.environ.get("GEMINI_HOME")
    return Path(os.path.abspath(os.path.expanduser(named or "~/.gemini")))


def conversations_dir(env: Mapping[str, str] = os.environ) -> Path:
    """Where a kernel that runs with the environment `env` keeps its databases."""
    return gemini_home(env) / "antigravity-acp" / "conversations"
