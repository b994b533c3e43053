"""Opening the link from outside the agent's process tree, all of which dies with the agent."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping

import trio

from agyproxy import Launch
from antigravity_fix_login import opener

_OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"
_SECONDS_TO_FAIL = 5


def starts_kernel(launch: Launch) -> bool:
    program = shutil.which(launch.argv[0], path=launch.env.get("PATH"))
    return opener.is_kernel(program or os.sep)


def without_browser(launch: Launch) -> Launch:
    """Have the kernel print its link at once, and open it with a program that does nothing."""
    nothing = f"{shlex.quote(sys.executable)} -c pass %s" if os.name == "nt" else "true"
    return launch.with_env(BROWSER=nothing, PYTHONUNBUFFERED="1")


def with_browser_for_commands(launch: Launch) -> Launch:
    """As `without_browser`, but the commands that inherit `BROWSER` can still open one."""
    ours = opener.__file__.removesuffix(".py") + ".sh"
    if os.name == "nt" or not os.access(ours, os.X_OK):
        ours = shlex.join([sys.executable, "-E", "-P", opener.__file__, "%s"])
    theirs = launch.env.get("BROWSER", "")
    if theirs == ours:  # The model has started this agyproxy, by a command.
        theirs = launch.env.get(opener.USERS_BROWSER, "")
    needed = {opener.USERS_BROWSER: theirs, "ANTIGRAVITY_FIX_LOGIN_PYTHON": sys.executable}
    return launch.with_env(BROWSER=ours, PYTHONUNBUFFERED="1", **needed)


def outlives_kernel(env: Mapping[str, str]) -> bool:
    """Whether the kernel had best open the browser itself.

    macOS starts the default browser outside the caller's process tree. And there, tools such as
    Vite take `BROWSER` for the name of an application, so no program of ours could stand in.
    """
    return sys.platform == "darwin" and not (env.get("BROWSER") or is_remote(env))


def is_remote(env: Mapping[str, str]) -> bool:
    """Whether the user's browser is likely to be on another machine."""
    over_ssh = any(map(env.get, ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY")))
    has_desktop = sys.platform in ("darwin", "win32") or any(
        map(env.get, ("DISPLAY", "WAYLAND_DISPLAY"))
    )
    return over_ssh or not has_desktop


async def open_link(link: str, env: Mapping[str, str]) -> bool:
    """Whether a browser took the link. It gets a session of its own, and outlives agyproxy."""
    if is_remote(env) and not env.get("BROWSER"):
        return False
    nowhere = subprocess.DEVNULL
    # Not through Trio, which would expect to outlive the process.
    opener = await trio.to_thread.run_sync(
        lambda: subprocess.Popen(
            [sys.executable, "-I", "-c", _OPEN, link],
            env=env,
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            start_new_session=True,
        )
    )
    with trio.move_on_after(_SECONDS_TO_FAIL):
        return await trio.to_thread.run_sync(opener.wait, abandon_on_cancel=True) == 0
    # A browser that wasn't running yet stays in the foreground.
    return True
