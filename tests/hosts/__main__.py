"""`python -m tests.hosts [pi] [omp] [openclaw] [pytest arguments]`, cut off from the network.

The files are named `check_*.py`, so that a plain `pytest` doesn't collect them.
"""

import os
import subprocess
import sys

from tests.engine.__main__ import LOOPBACK_ONLY, can_isolate
from tests.engine.environments import NEWEST, engine_python
from tests.hosts import installs


def main(arguments):
    names = []
    while arguments and arguments[0] in installs.NAMES:
        names.append(arguments.pop(0))
    for name in names or installs.NAMES:
        installs.install(name)
    engine_python(NEWEST)
    os.environ["HOSTS_UNDER_TEST"] = ",".join(names or installs.NAMES)
    options = ["-o", "testpaths=tests/hosts", "-o", "python_files=check_*.py"]
    pytest = [sys.executable, "-m", "pytest", *options, *arguments]
    if can_isolate():
        return subprocess.call([*LOOPBACK_ONLY, *pytest])
    print("This system allows no network namespace; running without one.", file=sys.stderr)
    return subprocess.call(pytest)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
