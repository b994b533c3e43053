import shutil

import apsw
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from agyproxy.antigravity.conversation.decode import decode_step
from agyproxy.antigravity.conversation.steps import Step, Subagent, Usage
from antigravity_fix_sqlite import Conversation, UnreadableError, conversations_dir
from tests.engine.samples import SESSION, change, install

LAYOUTS = {
    "chat": ("14/3 15/3 14/3 15/3", 256000),
    "tools": ("14/3 15/3 21/3 15/3 8/3 8/7 15/3 38/3 15/3", 256000),
    "interrupted": ("14/3 15/3 14/3 15/3 21/6 14/3 15/3 14/3 15/8", 256000),
    "tasks": ("14/3 15/3 21/3 15/3 101/3 15/3 14/3 15/3 127/3 15/3 101/3 15/3", 128000),
    "orphan-checkpoint": ("14/3 15/3 " * 5 + "23/2", 8000),
}
TOKENS = {
    "chat": [(1200, 0, 42, 12), (500, 1000, 13, 5)],
    "tools": [(2000, 0, 27, 7), (600, 1500, 21, 0), (200, 2000, 22, 0), (200, 2100, 6, 0)],
    "interrupted": [(800, 0, 15, 0), (900, 0, 4, 0)],
    "tasks": [(1000 + 100 * n, 0, out, 0) for n, out in enumerate([10, 6, 3, 12, 2, 5])],
    "orphan-checkpoint": [(6000, 0, 1500, 0)] * 5,
}


@pytest.mark.parametrize("name", LAYOUTS)
async def test_the_rows_and_tokens_of_each_sample(name):
    conversation = Conversation(install(name))
    steps = await conversation.steps()
    limit = await conversation.read(lambda reader: reader.context_limit())
    assert (" ".join(f"{step.type}/{step.status}" for step in steps), limit) == LAYOUTS[name]
    assert [step.usage for step in steps if step.usage] == [Usage(*n) for n in TOKENS[name]]
    assert {(s.model, s.window) for s in steps if s.usage} == {("gemini-3.8-flash", 1000000)}


async def test_tools_have_their_arguments_and_results():
    steps = await Conversation(install("tools")).steps()
    assert steps[2].call.arguments["CommandLine"] == "echo hi; exit 3"
    assert (steps[2].output, steps[2].exit_code) == ("hi\r\n", 3)
    assert [call.id for call in steps[3].calls] == ["call-2", "call-3"]
    assert steps[4].output == "alpha\nbeta\n"
    assert "missing.txt" in steps[5].error
    assert steps[7].output == "echo: ping"


async def test_tasks_and_subagents():
    steps = await Conversation(install("tasks")).steps()
    assert steps[2].task_id == steps[4].sender == "1ef00335e7f15298ff3d82335ec47979/task-2"
    child = "18ffdad5-2b9a-4ec0-ace1-479f8dec1e5e"
    assert steps[8].subagents == (Subagent("self", "File Counter", "CHILD: count files.", child),)


async def test_interruptions():
    steps = await Conversation(install("interrupted")).steps()
    assert [step.idx for step in steps if step.cut_short] == [1]
    assert steps[4].exit_code is None


async def test_paging_across_a_gap():
    path = install("tools")
    change(path, "DELETE FROM steps WHERE idx IN (3, 7)")
    assert [step.idx for step in await Conversation(path).steps(after=1, limit=3)] == [2, 4, 5]
    assert [step.idx for step in await Conversation(path).last_steps(2)] == [6, 8]


async def test_a_missing_or_0_byte_file_is_empty(tmp_path):
    path = tmp_path / "new.db"
    assert await Conversation(path).steps() == []
    assert not path.exists()
    path.touch()
    assert await Conversation(path).steps() == []
    assert await Conversation(path).read(lambda reader: reader.context_limit()) == 0
    assert path.read_bytes() == b""


async def test_rows_that_a_kill_left_in_the_log(tmp_path):
    path = install("chat")
    engine = apsw.Connection(str(path))
    engine.execute(
        "INSERT INTO steps (idx, step_payload) SELECT 4, step_payload FROM steps LIMIT 1"
    )
    for suffix in ".db", ".db-wal":
        shutil.copy(path.with_suffix(suffix), tmp_path / f"killed{suffix}")
    engine.close()
    before = (tmp_path / "killed.db").read_bytes()
    [step] = await Conversation(tmp_path / "killed.db").steps(after=3)
    assert step.text == "Say hello."
    assert (tmp_path / "killed.db").read_bytes() == before


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TABLE steps ADD COLUMN novelty",
        "ALTER TABLE steps RENAME COLUMN idx TO step_index",
        "CREATE TABLE s AS SELECT step_payload FROM steps; DROP TABLE steps;"
        "ALTER TABLE s RENAME TO steps",
    ],
)
async def test_other_columns(sql):
    path = install("chat")
    change(path, sql)
    prompts = await Conversation(path).read(lambda reader: list(reader.steps(type=14)))
    assert [step.text for step in prompts] == ["Say hello.", "What is 2 + 2?"]


async def test_a_strange_row_spoils_no_other():
    path = install("chat")
    change(
        path,
        "UPDATE steps SET step_payload = x'ff' WHERE idx = 0;"
        "UPDATE steps SET step_format = 1 WHERE idx = 1;"
        "UPDATE steps SET step_type = 999, step_payload = x'08e7072003' WHERE idx = 2",
    )
    *strange, last = await Conversation(path).steps()
    assert strange == [Step(0, 14, 3, False), Step(1, 15, 3, False), Step(2, 999, 3)]
    assert last.text == "2 + 2 = 4."


@given(st.sampled_from([8, 14, 15, 17, 21, 23, 101, 127, 138]), st.binary() | st.none() | st.text())
def test_any_payload_gives_a_step(step_type, payload):
    assert decode_step(7, step_type, 3, payload).idx == 7


async def test_files_that_are_no_conversation(tmp_path):
    (tmp_path / "junk.db").write_bytes(b"junk" * 2000)
    change(tmp_path / "other.db", "CREATE TABLE recipes (name)")
    for name in "junk.db", "other.db":
        with pytest.raises(UnreadableError):
            await Conversation(tmp_path / name).steps()


async def test_a_busy_database_is_waited_for_while_other_tasks_run(nursery):
    path = install("chat")
    holder = apsw.Connection(str(path))
    holder.execute("PRAGMA locking_mode = exclusive; BEGIN EXCLUSIVE").fetchall()
    with pytest.raises(UnreadableError, match="locked"):
        await Conversation(path).steps()

    @nursery.start_soon
    async def release():
        await trio.testing.wait_all_tasks_blocked(0.1)
        holder.close()

    assert len(await Conversation(path).steps()) == 4


@pytest.mark.parametrize("session_id", ["", "..", f"../{SESSION}", f"{SESSION}\n", "/a/b", "NUL"])
def test_a_session_id_is_no_path(session_id):
    assert Conversation.of(session_id) is None


def test_the_folder(scratch_home, tmp_path):
    usual = scratch_home / ".gemini/antigravity-acp/conversations"
    assert Conversation.of(SESSION).path == usual / f"{SESSION}.db"
    assert Conversation.of("0" * 32).path.parent == conversations_dir({"GEMINI_HOME": ""}) == usual
    assert conversations_dir({"GEMINI_HOME": str(tmp_path)}).is_relative_to(tmp_path)
