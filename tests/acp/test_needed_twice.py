from agyproxy import AgentMessageChunk, Middleware, on
from agyproxy.testing import on_mock_clock, simulate


@on_mock_clock
async def test_a_stage_that_is_both_given_and_needed_runs_once():
    class Marks(Middleware):
        @on
        def mark(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
            return chunk.with_text(chunk.text + "!")

    class Needs(Middleware):
        needs = (Marks,)

    async with simulate(Needs(), Marks()) as editor:
        assert (await editor.prompt("hi")).text == "hi!"
