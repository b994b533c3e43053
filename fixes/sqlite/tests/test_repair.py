import contextlib
import itertools
import signal
import subprocess
import sys
import uuid

import pytest

from agyproxy.antigravity.conversation import files
from agyproxy.antigravity.conversation.steps import Status
from antigravity_fix_sqlite import UnreadableError, backups
from antigravity_fix_sqlite import repair as repair_module
from antigravity_fix_sqlite.repair import Faults, Outcome, repair, with_status
from tests.engine.samples import NAMES, change, contents, install


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(repair_module, "BUSY_SECONDS", 0)


def repaired(before):
    """The orphan sample with the two statuses changed, and nothing else."""
    *steps, (idx, kind, _, *middle, payload, step_format) = before["steps"]
    assert payload.startswith(b"\x08\x17\x20\x02")
    mended = (idx, kind, 6, *middle, b"\x08\x17\x20\x06" + payload[4:], step_format)
    return before | {"steps": [*steps, mended]}


@pytest.mark.parametrize("column", [2, 5], ids=["fresh", "column changed by another tool"])
def test_an_orphaned_checkpoint_is_cancelled_after_a_backup(column):
    path = install("orphan-checkpoint")
    neighbour = install("orphan-checkpoint", uuid.uuid4())
    change(path, "UPDATE steps SET status = ? WHERE idx = 10", (column,))
    before, untouched = contents(path), neighbour.read_bytes()
    outcome = repair(path)
    assert outcome.faults == Faults(checkpoints=(10,))
    assert contents(path) == repaired(before)
    assert contents(outcome.backup) == before
    assert sys.platform == "win32" or outcome.backup.stat().st_mode & 0o077 == 0
    assert neighbour.read_bytes() == untouched
    assert repair(path) == Outcome(Faults())


def test_the_status_is_found_wherever_it_is():
    decoy = b"\x2a\x02\x20\x02"  # Field 5, holding a field 4 of its own.
    payload = b"\x08\x8a\x01" + decoy + b"\x20\x02" + decoy
    assert with_status(payload, Status.CANCELED) == b"\x08\x8a\x01" + decoy + b"\x20\x06" + decoy


def test_metadata_of_lost_steps_is_deleted():
    path = install("tasks")
    change(path, "DELETE FROM steps WHERE idx > 7 OR idx = 2")
    before = contents(path)
    assert repair(path).faults == Faults(generations=(5, 4), runs=(3, 2))
    kept = {"gen_metadata": 4, "executor_metadata": 2}
    assert contents(path) == {table: rows[: kept.get(table)] for table, rows in before.items()}


@pytest.mark.parametrize("name", NAMES[:-1])
def test_a_healthy_database_is_left_alone(name):
    path = install(name)
    before = path.read_bytes()
    assert repair(path) == Outcome(Faults())
    assert path.read_bytes() == before
    assert not backups.backups_dir().exists()


@contextlib.contextmanager
def held_open(path, code):
    script = f"import apsw, sys; path = sys.argv[1]; {code}; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as holder:
        holder.stdout.readline()
        yield
        holder.communicate(b"\n")


@pytest.mark.parametrize("visible", [True, False], ids=["no lock", "a process that we cannot see"])
def test_nothing_is_written_while_another_process_has_it_open(visible, monkeypatch):
    if visible and sys.platform == "win32":
        pytest.skip("on Windows only SQLite's lock is consulted")
    path = install("orphan-checkpoint")
    before = contents(path)
    code = "file = open(path)"
    if not visible:
        monkeypatch.setattr(files, "files_open_elsewhere", set)
        code = "db = apsw.Connection(path); db.execute('SELECT 1 FROM steps').fetchall()"
    with held_open(path, code):
        assert repair(path).skipped == "another program has its database open"
    assert contents(path) == before
    assert repair(path).backup


def damage_a_page(path):
    [(page,)] = change(path, "SELECT rootpage FROM sqlite_schema WHERE name = 'trajectory_meta'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def block_the_backup(path):
    backups.backups_dir().parent.mkdir(parents=True)
    backups.backups_dir().touch()


def make_a_link(path):
    with contextlib.suppress(OSError):
        path.symlink_to(path.rename(path.parent.parent / "elsewhere.db"))
    if not path.is_symlink():
        pytest.skip("this system makes no symbolic links")


def upgrade(path):
    change(path, "PRAGMA user_version = 2")


@pytest.mark.parametrize("spoil", [damage_a_page, block_the_backup, make_a_link, upgrade])
def test_when_in_doubt_nothing_is_written(spoil):
    path = install("orphan-checkpoint")
    spoil(path)
    before = path.read_bytes()
    outcome = repair(path)
    assert outcome.skipped
    assert outcome.backup is None
    assert path.read_bytes() == before


def test_a_truncated_file_is_left_alone():
    path = install("orphan-checkpoint")
    path.write_bytes(half := path.read_bytes()[:70000])
    with pytest.raises(UnreadableError):
        repair(path)
    assert path.read_bytes() == half


@pytest.mark.parametrize(("count", "size", "kept"), [(3, 1 << 30, 3), (10, 1, 1)])
def test_backups_are_bounded(monkeypatch, count, size, kept):
    monkeypatch.setattr(backups, "MAX_COUNT", count)
    monkeypatch.setattr(backups, "MAX_BYTES", size)
    monkeypatch.setattr(files, "files_open_elsewhere", set)
    made = [repair(install("orphan-checkpoint", uuid.uuid4())).backup for _ in range(5)]
    assert set(backups.backups_dir().iterdir()) == set(made[-kept:])


# Forks a repair for each line on stdin, which is killed at the n-th thing that SQLite does to a
# file. A write is torn: half of it is done first.
KILLER = """
import itertools, os, pathlib, signal, sys
import apsw
from agyproxy.antigravity.conversation import files
from antigravity_fix_sqlite.repair import repair

def step(last_act=lambda: None):
    if next(countdown) == 0:
        last_act()
        os.kill(os.getpid(), signal.SIGKILL)

class File(apsw.VFSFile):
    def xWrite(self, data, offset):
        step(lambda: apsw.VFSFile.xWrite(self, data[: len(data) // 2], offset))
        super().xWrite(data, offset)
    def xSync(self, flags):
        step()
    def xTruncate(self, size):
        step()
        super().xTruncate(size)

class Vfs(apsw.VFS):
    def xOpen(self, name, flags):
        step()
        return File("unix", name, flags)
    def xDelete(self, name, sync):
        step()
        super().xDelete(name, sync)

vfs = Vfs("mortal", "unix", makedefault=True)
files.files_open_elsewhere = set
for line in sys.stdin:
    if (child := os.fork()) == 0:
        countdown = itertools.count(int(line), -1)
        repair(pathlib.Path(sys.argv[1]))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_kill_at_any_point_leaves_it_as_it_was_or_repaired(monkeypatch):
    def break_it():
        for stale in path.parent.iterdir():
            stale.unlink()
        change(install("orphan-checkpoint"), "INSERT INTO executor_metadata VALUES (9, x'1863')")

    monkeypatch.setattr(files, "files_open_elsewhere", set)
    path = install("orphan-checkpoint")
    after = repaired(contents(path))
    break_it()
    before = contents(path)
    finished = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER, path], **pipes) as killer:
        for point in itertools.count():
            break_it()
            print(point, file=killer.stdin, flush=True)
            if (code := int(killer.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            assert contents(path) in (before, after)
            finished.append(contents(path) == after)
            assert not repair(path).skipped
            assert contents(path) == after
            assert change(path, "PRAGMA integrity_check") == [("ok",)]
            assert {file.suffix for file in backups.backups_dir().iterdir()} == {".db"}
    assert finished == sorted(finished)
    assert set(finished) == {False, True}
    print(f"Killed at {len(finished)} points.")
