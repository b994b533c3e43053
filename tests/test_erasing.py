"""Deleting a session leaves nothing of it."""

import contextlib

import apsw

from agyproxy.antigravity.conversation.files import erase
from agyproxy.antigravity.conversation.reader import Reader
from tests.engine.samples import install


def test_the_guards_file_and_the_subagents_folders_go_too():
    database = install("tasks")
    with contextlib.closing(apsw.Connection(str(database))) as connection:
        (child,) = [
            s.conversation_id for step in Reader(connection).steps() for s in step.subagents
        ]
    brain = database.parent.parent / "brain"
    for id in (database.stem, child, "another"):
        (brain / id).mkdir(parents=True, exist_ok=True)
    database.with_suffix(".agyproxy-filter").write_text("{}")
    erase(database)
    assert not list(database.parent.iterdir())
    assert [each.name for each in brain.iterdir()] == ["another"]
