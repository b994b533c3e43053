import shutil
from contextlib import closing

import apsw
import pytest
import trio

from agyproxy.testing.kernel import FAILURES, Kernel


def sql(home, session, query, *values):
    with closing(apsw.Connection(f"{home}/antigravity-acp/conversations/{session}.db")) as database:
        return database.execute(query, values).fetchall()


async def orphan(launch, home):
    peer = await launch(Kernel(home=home))
    await peer.prompt("earlier")
    await peer.begin("compact 99")
    await peer.listen(1)
    peer.kernel.crash()
    return await launch(peer.kernel, session=False), peer.session


async def test_rows(launch, tmp_path, autojump_clock):
    peer = await launch(Kernel(home=tmp_path))
    assert (tmp_path / f"antigravity-acp/conversations/{peer.session}.db").stat().st_size == 0
    await peer.prompt("run echo hi")
    rows = sql(tmp_path, peer.session, "SELECT step_type, status, step_payload FROM steps")
    assert [row[:2] for row in rows] == [(14, 3), (15, 3), (21, 3), (15, 3)]
    assert all(payload[:4] == bytes([8, kind, 32, status]) for kind, status, payload in rows)
    assert sql(tmp_path, peer.session, "SELECT count(*) FROM gen_metadata") == [(2,)]


@pytest.mark.parametrize(
    ("status", "reply"),
    [
        (2, FAILURES["checkpoint"]),
        (6, '["earlier", "earlier", "compact 99"]'),
        (3, "[]"),
    ],
)
async def test_only_the_payload_decides_about_an_orphan(
    launch, tmp_path, status, reply, autojump_clock
):
    peer, session = await orphan(launch, tmp_path)
    [(payload,)] = sql(tmp_path, session, "SELECT step_payload FROM steps WHERE status = 2")
    repair = "UPDATE steps SET status = 6, step_payload = ? WHERE status = 2"
    sql(tmp_path, session, repair, payload[:3] + bytes([status]) + payload[4:])
    await peer.open("session/resume", session)
    await peer.prompt("history")
    assert peer.text == reply


async def test_the_end_of_stdin_orphans_nothing(launch, tmp_path, autojump_clock):
    peer = await launch(Kernel(home=tmp_path))
    await peer.begin("compact 99")
    await peer.stream.send_eof()
    await trio.sleep(1)
    assert peer.kernel.starts[0].status == 0
    assert sql(tmp_path, peer.session, "SELECT status FROM steps WHERE step_type = 23") == [(6,)]


async def test_a_damaged_database_is_left_alone(launch, tmp_path, autojump_clock):
    (folder := tmp_path / "antigravity-acp/conversations").mkdir(parents=True)
    (folder / "damaged.db").write_bytes(b"junk" * 999)
    peer = await launch(Kernel(home=tmp_path), session=False)
    await peer.open("session/load", "damaged")
    await peer.prompt("hello")
    assert (peer.text, (folder / "damaged.db").read_bytes()) == ("hello", b"junk" * 999)


async def test_the_engines_own_database(launch, tmp_path, recordings, autojump_clock):
    peer = await launch(Kernel(home=tmp_path))
    await peer.prompt("hello")
    sample = tmp_path / "antigravity-acp/conversations/sample.db"
    shutil.copyfile(recordings / "engine-samples/tools.db", sample)
    layout = """SELECT t.name, c.name, lower(c.type)
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type = 'table' ORDER BY t.name, c.cid"""
    assert sql(tmp_path, peer.session, layout) == sql(tmp_path, "sample", layout)

    await peer.open("session/load", "sample")
    assert peer.text == "Running a command.All three tools ran."
    command, *others = peer.updates("tool_call_update")
    assert (command["rawOutput"]["exitCode"], command["rawOutput"]["combinedOutput"]) == (
        3,
        "hi\r\n",
    )
    assert [call["status"] for call in others] == ["completed", "failed", "completed"]
