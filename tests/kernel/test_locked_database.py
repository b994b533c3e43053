"""After a kill, whoever opens a database first locks it while it recovers the log."""

from concurrent.futures import ThreadPoolExecutor, wait

import apsw

from agyproxy.testing.kernel._database import Database


def test_a_session_that_opens_under_a_lock_still_finds_its_history(tmp_path):
    earlier = Database(path := tmp_path / "session.db", "/work")
    earlier.write({"idx": 0, "type": 14, "status": 3, "metadata": {}})
    earlier.close()
    other, later = apsw.Connection(str(path)), Database(path, "/work")
    other.pragma("locking_mode", "exclusive")
    other.execute("BEGIN EXCLUSIVE")
    with ThreadPoolExecutor() as pool:
        steps = pool.submit(later.read)
        wait([steps], timeout=0.1)
        other.close()
    later.close()
    assert [step["idx"] for step in steps.result()] == [0]
