"""The kernel's `BROWSER`. It drops the kernel's own link, and opens those of the model's commands.

The two share one environment, so only the calling process tells them apart. This file is run as a
script, which spares each link the import of agyproxy.
"""

import contextlib
import os
import shlex
import subprocess
import sys

#: The variable that holds the `BROWSER` that the user had, or is empty.
USERS_BROWSER = "ANTIGRAVITY_FIX_LOGIN_BROWSER"


def is_kernel(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)).startswith("agy_acp_server")


def _is_called_by_kernel() -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        # On Windows, a virtual environment's python.exe starts the real one as its child.
        for caller in psutil.Process().parents()[: 2 if os.name == "nt" else 1]:
            if any(map(is_kernel, [*caller.cmdline()[:2], caller.exe()])):
                return True
    return False


def _open(link: str) -> bool:
    import webbrowser

    # Openers such as xdg-open read `BROWSER` too, and would come back here.
    os.environ.pop("BROWSER", None)
    if not (chosen := os.environ.pop(USERS_BROWSER, "")):
        return webbrowser.open(link)
    os.environ["BROWSER"] = chosen
    # Not `webbrowser`, which would answer a choice such as `none` with the default browser.
    for each in filter(None, chosen.split(os.pathsep)):
        with contextlib.suppress(OSError, ValueError):
            words = [each] if os.path.isfile(each) else shlex.split(each)
            words += [] if "%s" in each else ["%s"]
            if subprocess.call([word.replace("%s", link) for word in words]) == 0:
                return True
    return False


if __name__ == "__main__":
    sys.exit(not (_is_called_by_kernel() or _open(sys.argv[-1])))
