"""A home folder in which fixes can do no harm."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_home(purpose: str, *, hiding: tuple[str, ...]) -> Iterator[Path]:
    """Move every home to a temporary folder, and unset the variables that start with `hiding`."""
    from unittest import mock

    with tempfile.TemporaryDirectory(prefix=f"agyproxy-{purpose}-") as name:
        folder = Path(name).resolve()
        variables = {
            **{k: v for k, v in os.environ.items() if not k.startswith(hiding)},
            "HOME": str(folder),
            "USERPROFILE": str(folder),
            "GEMINI_HOME": str(folder / ".gemini"),
            "AGYPROXY_HOME": str(folder / ".agyproxy"),
        }
        with mock.patch.dict(os.environ, variables, clear=True):
            yield folder
