"""`python -m tests.engine [pytest arguments]`: the engine tests, cut off from the network."""

import subprocess
import sys
from pathlib import Path

from tests.engine.environments import VERSIONS, engine_python

LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def can_isolate():
    try:
        return subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def main(arguments):
    for version in VERSIONS:
        engine_python(version)
    here = Path(__file__).parent.relative_to(Path.cwd()).as_posix()
    testpaths = f"testpaths={here} {here}_channel"
    pytest = [sys.executable, "-m", "pytest", "-m", "engine", "-o", testpaths, *arguments]
    if can_isolate():
        return subprocess.call([*LOOPBACK_ONLY, *pytest])
    print("This system allows no network namespace; running without one.", file=sys.stderr)
    return subprocess.call(pytest)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
