"""A prompt may hold a 20 MB image, and the cycle collector counts objects, not bytes."""

import gc
import weakref

import pytest

from agyproxy import Middleware, Place, Prompt, on
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, on_mock_clock, simulate


class Remembers(Middleware):
    place = Place.EDITOR

    @on
    async def prompt(self, request: Prompt, forward):
        self.last = weakref.ref(request)
        return await forward(request)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("profile", ["1.2.1", "1.5"])
@pytest.mark.parametrize("text", ["hello", "run echo hi", "background sleep 5"])
@on_mock_clock
async def test_an_answered_prompt_is_in_no_reference_cycle(profile, text):
    watcher = Remembers()
    async with simulate(watcher, *Settings().middleware(), agent=Kernel(profile=profile)) as editor:
        await editor.prompt(text)
        await editor.idle()
        assert watcher.last() is None
