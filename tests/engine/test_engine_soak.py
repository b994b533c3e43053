from tests.engine.environments import engine_python
from tests.soak.agents import real_engine
from tests.soak.run import ENGINE, soak


async def test_every_promise_holds_under_faults(version, tmp_path):
    with real_engine(tmp_path, engine_python(version)) as agent:
        figures, problems = await soak(agent, tmp_path, ENGINE, seed=0)
    assert problems == []
    assert figures["turns"] >= ENGINE.turns
