"""`python -m tests.windows [pytest arguments]`: the installed product, under Wine.

The checks are in `check_product.py`, so that a plain `pytest` doesn't collect them.
"""

import sys

from tests.engine.__main__ import LOOPBACK_ONLY, can_isolate
from tests.windows import wine

#: The tests that meet files, locks, pipes and processes, and that Wine can carry.
SELECTION = [
    "tests/windows/check_product.py",
    "tests/transports/test_leftovers.py",
    "tests/transports/test_platform_habits.py",
    "tests/install/test_shared_plumbing.py",
    "tests/recording/test_recorder.py",
    "fixes/sqlite/tests/test_repair.py",
    "fixes/one-writer",
    "fixes/startup",
]


def main(arguments):
    wine.install_python()
    wine.install_project()
    inside = LOOPBACK_ONLY if can_isolate() else ()
    if not inside:
        print("This system allows no network namespace; running without one.", file=sys.stderr)
    pytest = ["-u", "-m", "pytest", "--quiet", *(arguments or SELECTION)]
    return wine.python(*pytest, cwd=wine.copy_tests(), inside=inside)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
