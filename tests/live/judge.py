"""Running the checks, each in a process and a scratch workspace of its own."""

import os
import tempfile
from pathlib import Path

import trio

from agyproxy import AUTH_REQUIRED, RpcError, UserError, dig
from agyproxy.bus import METHOD_NOT_FOUND, open_background
from agyproxy.testing import spawned
from tests.live.checks import CHECKS, NEW_FILE, SLEEP, UNCHECKED, Undecided, is_question

NEEDED, CURED, PARTLY_CURED, UNKNOWN = "needed", "not needed", "defect not seen", "can't judge"
_SECONDS_PER_CHECK = 180


async def judge(fix, launch):
    """A verdict on one fix, and its reason."""
    if fix not in CHECKS:
        return UNKNOWN, UNCHECKED.get(fix, "there is no check for it")
    check = CHECKS[fix]
    try:
        with trio.fail_after(_SECONDS_PER_CHECK), tempfile.TemporaryDirectory() as folder:
            seen = await _run(fix, launch, Path(folder))
    except RpcError as error:
        if error.code == AUTH_REQUIRED:
            raise UserError("The kernel is not signed in. Run `agyproxy login` first.") from None
        return UNKNOWN, f"the kernel answered: {error.message}"
    except trio.TooSlowError:
        return UNKNOWN, f"no result within {_SECONDS_PER_CHECK} s"
    except EOFError:
        return UNKNOWN, "the kernel exited"
    except Undecided as reason:
        return UNKNOWN, str(reason)
    if seen:
        return NEEDED, seen
    if check.also:
        return PARTLY_CURED, f"it also {check.also}"
    return CURED, "the kernel behaved" + (f"; the fix still {check.extras}" if check.extras else "")


async def _run(fix, launch, folder):
    argv = _anchored(launch.argv)
    async with spawned(*argv, env=launch.env, cwd=folder, start=False) as editor:
        editor.permission = None
        info = {"name": "agyproxy", "version": "live"}
        hello = {"protocolVersion": 99 if fix == "startup" else 1, "clientInfo": info}
        editor.handshake = await editor.request("initialize", hello | {"clientCapabilities": {}})
        await editor.new_session()
        # The mode in which the kernel asks before it acts.
        await editor.set_mode("default")
        async with open_background() as nursery:
            nursery.start_soon(_answer_requests, editor)
            seen = await CHECKS[fix].run(editor)
        # A kernel may outlive its input.
        editor.process.terminate()
    return seen


def _anchored(argv):
    """A relative path would mean something else in the scratch workspace."""
    return (Path(argv[0]).absolute() if os.path.dirname(argv[0]) else argv[0], *argv[1:])


async def _answer_requests(editor):
    done = 0
    while True:
        try:
            await editor.until(lambda done=done: len(editor.received) > done)
        except EOFError:
            return
        frame, done = editor.received[done], done + 1
        if frame.get("method") == "session/request_permission":
            _decide(editor, frame)
        elif "method" in frame and "id" in frame:
            editor.refuse(frame, "Method not found", METHOD_NOT_FOUND)


def _decide(editor, request):
    call = request["params"]["toolCall"]
    if is_question(request):
        return
    kind = "allow_once" if is_ours(call, editor.cwd) else "reject_once"
    ids = [option["optionId"] for option in request["params"]["options"] if option["kind"] == kind]
    editor.choose(request, ids[0] if ids else None)


def is_ours(call, cwd):
    """Whether this is the one command, or the one file, that the checks ask for."""
    if call.get("kind") == "execute":
        return dig(call, "rawInput", "CommandLine") == SLEEP
    paths = {Path(cwd, each["path"]).resolve() for each in call.get("locations") or ()}
    return call.get("kind") == "edit" and paths == {Path(cwd, NEW_FILE).resolve()}
