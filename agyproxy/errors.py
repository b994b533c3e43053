"""Failures that the user can put right."""

from collections.abc import Iterable


class UserError(Exception):
    """Names a cause and its remedy. The command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that isn't among `known`, with the nearest one that is."""
    import difflib

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    hint = f"The nearest is {nearest[0]!r}." if nearest else "There are none."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
