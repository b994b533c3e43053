"""What other systems do differently, imitated so that it is tested on any."""

import os
import subprocess
import sys

import pytest

from agyproxy import paths
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL

POLL_OF_MACOS = """
import select, sys, trio
from agyproxy.transports.stdio import Stdio

class Poll:
    real = select.poll()

    def register(self, descriptor, events):
        Poll.early = [[], [(descriptor, 0)], [(descriptor, select.POLLIN)]]
        self.real.register(descriptor, events)

    def poll(self):
        return self.early.pop() if self.early else self.real.poll()

async def main():
    await Stdio().hung_up()

select.poll = Poll
trio.run(main)
sys.exit(len(Poll.early))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no poll")
def test_a_poll_that_returns_for_data_is_no_hang_up():
    assert subprocess.run([sys.executable, "-c", POLL_OF_MACOS], input=b"").returncode == 0


def test_output_into_a_pipe_is_utf8_whatever_the_code_page():
    done = subprocess.run(
        [*AGYPROXY, "ask", "héllo 世界", "--", *SIMULATED_KERNEL],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert done.stdout.decode().strip() == "héllo 世界", done.stderr


def test_the_tests_keep_their_files_in_a_scratch_folder(scratch_home):
    for folder in (paths.config_dir(), paths.state_dir(), paths.data_dir()):
        assert folder.is_relative_to(scratch_home)
