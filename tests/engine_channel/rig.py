"""What any client needs to run the engine channel against a scripted model."""

import contextlib
import functools
import os
import subprocess

import trio

from agyproxy.antigravity.channels.engine import VERSION
from agyproxy.bus import open_background
from agyproxy.settings import Settings
from agyproxy.testing import Editor
from agyproxy.transports.memory import stream_pair
from tests.engine.environments import engine_python

KEY = "scripted-key-0123456789"


@functools.cache
def engine_program():
    """The engine of the pinned package, which is installed if need be."""
    where = "import sysconfig; print(sysconfig.get_path('platlib'))"
    packages = subprocess.check_output([engine_python(VERSION), "-c", where], text=True).strip()
    return os.path.join(packages, "google", "antigravity", "bin", "localharness")


def variables(model, api="gemini"):
    """The environment in which agyproxy talks to `model`, and to nothing else."""
    return {
        "AGYPROXY_CHANNEL": "engine",
        "AGYPROXY_BINARY_PATH": engine_program(),
        "AGYPROXY_ENGINE_API": api,
        "AGYPROXY_ENGINE_BASE_URL": model.url,
        "AGYPROXY_ENGINE_API_KEY": KEY,
    }


def config_toml(model, api="gemini"):
    """The same, for a client that doesn't pass its environment on."""
    return (
        f"channel = 'engine'\nbinary_path = '{engine_program()}'\n\n"
        f"[engine]\napi = '{api}'\nbase_url = '{model.url}'\napi_key = '{KEY}'\n"
    )


@contextlib.asynccontextmanager
async def connected(model, cwd, *, api="gemini", can=None, session=None, flags=None, **options):
    """An editor in front of a proxy in this process, with every installed fix.

    `can` is what the editor advertises, and `options` are those of `[engine]`. `session` has
    further params of `session/new`; with False, no session is opened.
    """
    options = {"api": api, "base_url": model.url, "api_key": KEY, **options}
    settings = Settings.gather(
        assignments=[f"engine.{name}={value}" for name, value in options.items()],
        channel="engine",
        binary_path=engine_program(),
        **(flags or {}),
    )
    editor, (near, far), served = Editor(str(cwd)), stream_pair(), trio.Event()

    async def serve():
        await settings.proxy().serve(far)
        await far.send_eof()
        served.set()

    async with open_background() as nursery:
        nursery.start_soon(serve)
        async with editor.talking(near):
            await editor.initialize(**(can or {}))
            if session is not False:
                await editor.new_session(**(session or {}))
            yield editor
        await served.wait()


def asked(editor):
    """The tool call of each permission request so far."""
    return [each["params"]["toolCall"] for each in editor.messages("session/request_permission")]


def call_ended(editor, index=0):
    """A condition for `editor.until`."""
    return lambda: any(
        call["status"] in ("completed", "failed") for call in editor.seen().tool_calls[index:][:1]
    )
