import os
import subprocess
import sys
from pathlib import Path

import uv

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned

PACKAGE = Path(__file__).parents[1] / "house-rules"


async def test_installing_it_turns_it_on(tmp_path):
    install(tmp_path)
    flags = ("--only", "house-rules", "--set", "house-rules.rules=Never commit.")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    async with spawned(*AGYPROXY, *flags, "--", *SIMULATED_KERNEL, env=env) as editor:
        assert (await editor.prompt("/rules")).text == "- Never commit."
        # The simulated model repeats its prompt.
        assert "- Never commit." in (await editor.prompt("first")).text
        assert (await editor.prompt("second")).text == "second"


def install(target):
    command = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", target]
    subprocess.run([*command, PACKAGE], cwd=target, check=True)
