"""An editor starts agyproxy on a machine that has none of Google's programs."""

import contextlib
import subprocess
import sys

import pytest
import trio

from agyproxy import AUTH_REQUIRED, RpcError
from agyproxy.testing import AGYPROXY, spawned
from tests.install.mirror import simulated_kernel_archive

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the release is a shell script")
INSTALL = {"methodId": "agyproxy-install"}


@pytest.fixture
def starting(mirror, monkeypatch, tmp_path):
    # Pinned, so that a real kernel on this machine is not taken instead.
    monkeypatch.setenv("AGYPROXY_KERNEL_VERSION", "99.0.0")
    monkeypatch.chdir(tmp_path)

    @contextlib.asynccontextmanager
    async def start(*kernel_flags, **capabilities):
        mirror.publish("99.0.0", simulated_kernel_archive("99.0.0", *kernel_flags))
        async with spawned(*AGYPROXY, start=False) as editor:
            (method,) = (await editor.initialize(**capabilities))["authMethods"]
            yield editor, method

    return start


async def test_nothing_is_downloaded_for_an_editor_that_cannot_ask(starting, mirror):
    async with starting() as (editor, _):
        for request in (editor.new_session, lambda: editor.request("authenticate", INSTALL)):
            with pytest.raises(RpcError, match="agyproxy login") as refusal:
                await request()
            assert refusal.value.code == AUTH_REQUIRED
    assert mirror.requests == []


async def test_a_form_shows_the_terms_and_then_the_sign_in_follows(starting, mirror):
    async with starting("--signed-out", elicitation={"form": {}, "url": {}}) as (editor, _):
        for answer in ({"action": "decline"}, {"action": "accept", "content": {"accept": False}}):
            id = editor.start("authenticate", INSTALL)
            editor.answer(await editor.next("elicitation/create"), answer)
            assert "not accepted" in (await editor.answer_to(id))["error"]["message"]
        assert mirror.requests == []
        id = editor.start("authenticate", INSTALL)
        form = await editor.next("elicitation/create")
        assert "antigravity.google/terms" in form["params"]["message"]
        editor.answer(form, {"action": "accept", "content": {"accept": True}})
        link = (await editor.next("elicitation/create"))["params"]
        assert (link["mode"], link["requestId"]) == ("url", id)
        assert link["url"].startswith("https://accounts.google.com/")


async def test_after_the_terminal_method_the_same_process_works_with_its_fixes(starting):
    async with starting(auth={"terminal": True}) as (editor, method):
        command = [*AGYPROXY, *method["args"]]
        refused = await trio.run_process(command, capture_stdout=True, check=False, stdin=b"n\n")
        assert (refused.returncode, b"antigravity.google/terms" in refused.stdout) == (2, True)
        await trio.run_process(command, stdin=b"y\n", stdout=subprocess.DEVNULL)
        await editor.request("authenticate", INSTALL)
        await editor.new_session()
        assert (await editor.prompt("say Hello.")).text == "Hello."
        assert "quota" in (await editor.prompt("fail quota")).error["message"]
