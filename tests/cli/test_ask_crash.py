import subprocess

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL


def test_a_crash_is_told_once(tmp_path):
    command = [*AGYPROXY, "ask", "--only", "", "crash", "--", *SIMULATED_KERNEL]
    done = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("The agent exited")) == (1, 1)
