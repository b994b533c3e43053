"""The `sqlite` fix on a conversation of the real engine that holds a refused image."""

import pytest

from tests.engine.environments import VERSIONS
from tests.engine.model import HttpError
from tests.engine.rig import RpcError

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgpicm9rZW4="}
REFUSAL = "Dieses Bild ist nicht lesbar."

pytestmark = pytest.mark.parametrize("version", VERSIONS)


def has_image(request):
    return "inlineData" in str(request.body)


@pytest.fixture
def picky(model):
    refusal = HttpError(400, REFUSAL, "INVALID_ARGUMENT")
    model.always(lambda request: refusal if has_image(request) else "Fine.")


async def test_problem_and_its_cure_in_a_later_run(rig, model, picky):
    async with rig.direct() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Earlier.")
        await editor.prompt(session, "Look.", IMAGE)
        assert REFUSAL in (await editor.prompt(session, "Hello?")).text
    for prompt in "Next.", "Last.":
        async with rig.proxied("--only", "sqlite") as editor:
            await editor.resume(session)
            assert (await editor.prompt(session, prompt)).text.endswith("Fine.")
    assert model.requests[-1].prompts == ["Earlier.", "Hello?", "Next.", "Last."]


@pytest.mark.parametrize("earlier", [[], ["Earlier."]])
async def test_solution_with_every_fix(rig, model, picky, earlier):
    async with rig.proxied() as editor:
        session = await editor.new_session()
        for prompt in earlier:
            await editor.prompt(session, prompt)
        with pytest.raises(RpcError, match=REFUSAL):
            await editor.prompt(session, "Look.", IMAGE)
        turn = await editor.prompt(session, "Next.")
        assert 'Taken out of the conversation: "Look."' in turn.text
        assert turn.text.endswith("Fine.")
        assert (await editor.prompt(session, "Last.")).text == "Fine."
    assert model.requests[-1].prompts == [*earlier, "Next.", "Last."]


async def test_an_image_that_was_not_the_cause_is_put_back(rig, model):
    model.script(*[HttpError(400, "The key is wrong.", "INVALID_ARGUMENT")] * 3, "Fine.")
    async with rig.proxied("--only", "sqlite") as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Look.", IMAGE)
        await editor.prompt(session, "Next.")
        assert (await editor.prompt(session, "Last.")).text.endswith("Fine.")
    assert [has_image(request) for request in model.requests] == [True, True, False, True]
    assert model.requests[-1].prompts == ["Look.", "Next.", "Last."]
