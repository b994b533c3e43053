import pytest

from agyproxy import UserError
from agyproxy.antigravity.conversation import reader
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_usage import UsageFix
from antigravity_fix_usage.meter import Price
from tests.engine.samples import SESSION, change, install

PRICES = {"gemini-3.8-flash": Price(input=2, output=10, cached=0.5)}
ESTIMATED = {"agyproxy": {"estimated": True}}


@pytest.fixture
def home(scratch_home):
    return scratch_home / ".gemini"


def gauges(seen):
    return [(update["used"], update["size"]) for update in seen.of_kind("usage_update")]


async def turn(editor, agent, *updates, **result):
    reply = editor.prompt("Go.")
    await editor.idle()
    for update in updates:
        agent.update("usage_update", editor.session_id, **update)
    agent.answer(agent.messages("session/prompt")[-1], {"stopReason": "end_turn", **result})
    return await reply


@on_mock_clock
async def test_problem_an_old_kernel_sends_no_usage(home):
    async with simulate(agent=Kernel("1.2.1", home=home)) as editor:
        assert gauges(await editor.prompt("Hello.")) == []


@on_mock_clock
async def test_solution_an_update_follows_each_turn_and_load(home):
    async with simulate(UsageFix(), agent=Kernel("1.2.1", home=home)) as editor:
        [first] = (await editor.prompt("Hello.")).of_kind("usage_update")
        [second] = (await editor.prompt("stream 500")).of_kind("usage_update")
        assert 0 < first["used"] < second["used"] < second["size"] == 256000
        assert first.keys() == {"sessionUpdate", "used", "size"}
        assert (await editor.load()).of_kind("usage_update") == [second]


@pytest.mark.parametrize(
    ("name", "used", "size", "cost"),
    [
        ("chat", 500 + 1000 + 13, 256000, 1700 * 2 + 1000 * 0.5 + 55 * 10),
        ("tools", 200 + 2100 + 6, 256000, 3000 * 2 + 5600 * 0.5 + 76 * 10),
        ("interrupted", 900 + 4, 256000, 1700 * 2 + 19 * 10),
        ("tasks", 1500 + 5, 128000, 7500 * 2 + 38 * 10),
        ("orphan-checkpoint", 6000 + 1500, 8000, 30000 * 2 + 7500 * 10),
    ],
)
@on_mock_clock
async def test_solution_the_figures_of_each_sample(name, used, size, cost):
    install(name)
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(UsageFix.configured(prices=PRICES), agent=agent) as editor:
        for seen in await editor.load(SESSION), await turn(editor, agent):
            assert gauges(seen) == [(used, size)]
            assert seen.updates[-1]["cost"] == {"amount": cost / 1e6, "currency": "USD"}


@on_mock_clock
async def test_a_turn_decodes_only_the_new_rows(monkeypatch):
    path = install("chat")
    grow = (
        "INSERT INTO steps (idx, step_type, step_payload) SELECT"
        " idx + (SELECT max(idx) + 1 FROM steps), step_type, step_payload FROM steps WHERE idx < 4"
    )
    for _ in range(30):
        change(path, grow)
    decoded, decode = [], reader.decode_step
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(UsageFix.configured(prices=PRICES), agent=agent) as editor:
        await editor.load(SESSION)
        change(path, grow)
        monkeypatch.setattr(reader, "decode_step", lambda *r: decoded.append(r[0]) or decode(*r))
        [update] = (await turn(editor, agent)).updates
    assert set(decoded) == {124, 125, 126, 127}
    assert update["cost"]["amount"] == pytest.approx(32 * 0.00445)


@pytest.mark.parametrize("prices", [{}, {"gemini-3.8": Price(1, 1)}])
@on_mock_clock
async def test_no_price_no_cost(prices):
    install("chat")
    fix = UsageFix.configured(prices=prices)
    async with simulate(fix, agent=ScriptedAgent("antigravity-acp")) as editor:
        [update] = (await editor.load(SESSION)).updates
    assert "cost" not in update


@on_mock_clock
async def test_without_figures_it_estimates_and_says_so():
    async with simulate(UsageFix(), agent=Kernel("1.2.1")) as editor:
        [first] = (await editor.prompt("x" * 2000)).of_kind("usage_update")
        [second] = (await editor.prompt("é" * 1000)).of_kind("usage_update")
        [loaded] = (await editor.load()).of_kind("usage_update")
    assert (first["used"], second["used"], loaded["used"]) == (14500, 15500, 15500)
    assert first["_meta"] == loaded["_meta"] == ESTIMATED


@on_mock_clock
async def test_an_estimate_never_replaces_real_figures():
    path = install("chat")
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(UsageFix(), agent=agent) as editor:
        await editor.load(SESSION)
        path.write_bytes(b"junk" * 2000)
        assert (await turn(editor, agent)).updates == []


@on_mock_clock
async def test_native_figures_win_and_only_gain_a_cost():
    install("chat")
    agent = ScriptedAgent("antigravity-acp")
    native = {"used": 7, "size": 99}
    async with simulate(UsageFix.configured(prices=PRICES), agent=agent) as editor:
        await editor.load(SESSION)
        [update] = (await turn(editor, agent, native)).updates
        assert (update["used"], update["size"], update["cost"]["amount"]) == (7, 99, 0.00445)
        own = {"amount": 5, "currency": "EUR"}
        [update] = (await turn(editor, agent, native | {"cost": own})).updates
        assert update["cost"] == own


@on_mock_clock
async def test_the_cost_of_a_turn_follows_the_kernels_last_figures(home):
    async with simulate(UsageFix.configured(prices=PRICES), agent=Kernel(home=home)) as editor:
        reply = await editor.prompt("Hello.")
    native, priced = reply.of_kind("usage_update")
    usage = reply.result["usage"]
    cost = usage["inputTokens"] * 2 + usage["cachedReadTokens"] * 0.5 + usage["outputTokens"] * 10
    assert priced == native | {
        "cost": {"amount": pytest.approx(cost / 1e6, abs=1e-6), "currency": "USD"}
    }


@on_mock_clock
async def test_a_new_kernel_that_falls_silent_for_a_model_it_does_not_know():
    install("chat")
    agent = ScriptedAgent("antigravity-acp")
    usage = {"totalTokens": 3, "inputTokens": 2, "outputTokens": 1}
    async with simulate(UsageFix(), agent=agent) as editor:
        await editor.load(SESSION)
        assert gauges(await turn(editor, agent, {"used": 7, "size": 9999})) == [(7, 9999)]
        assert gauges(await turn(editor, agent)) == []
        assert gauges(await turn(editor, agent, usage=usage)) == [(1513, 9999)]


@on_mock_clock
async def test_left_alone_a_kernel_that_has_figures_and_other_agents(home):
    seen = []
    for fixes in [], [UsageFix()]:
        async with simulate(*fixes, agent=Kernel(home=home)) as editor:
            for prompt in "run echo hi", "/usage", "fail":
                await editor.prompt(prompt)
            seen.append(editor.seen().of_kind("usage_update"))
    assert seen[0] == seen[1] != []
    async with simulate(UsageFix(), agent=(agent := ScriptedAgent())) as editor:
        assert (await turn(editor, agent)).updates == []


@pytest.mark.parametrize(
    "price", ["input = 2, output = 10, cached = 0.5", "input = -1, output = 1"]
)
def test_prices_in_the_config_file(tmp_path, price):
    config = tmp_path / "config.toml"
    config.write_text(f'only = ["usage"]\n[usage.prices]\n"gemini-3.8-flash" = {{{price}}}')
    if "-1" in price:
        with pytest.raises(UserError, match="zero or more"):
            Settings.gather(config=config).middleware()
    else:
        [fix] = [
            each for each in Settings.gather(config=config).middleware() if each.name == "usage"
        ]
        assert fix.options.prices == PRICES


@on_mock_clock
async def test_our_updates_are_no_proof_that_the_model_wrote_the_last_text(home):
    fixes = Settings.gather().middleware()
    async with simulate(*fixes, agent=Kernel("1.2.1", home=home)) as editor:
        assert gauges(await editor.prompt("Hello."))
        reply = await editor.prompt("fail engine")
    assert reply.error
    assert reply.text == ""


@on_mock_clock
async def test_agy_acp_gets_an_estimate_until_it_sends_figures():
    agent = ScriptedAgent("Antigravity ACP Server")
    async with simulate(UsageFix(), agent=agent) as editor:
        [update] = (await turn(editor, agent)).updates
        assert (update["used"], update["size"], update["_meta"]) == (13501, 256000, ESTIMATED)
        assert gauges(await turn(editor, agent, {"used": 7, "size": 99})) == [(7, 99)]
        assert gauges(await turn(editor, agent, usage={"totalTokens": 3})) == []


@on_mock_clock
async def test_a_reopened_thread_has_the_same_context_size(scratch_home):
    kernel = Kernel(home=scratch_home / ".gemini")
    async with simulate(UsageFix(), agent=kernel) as editor:
        live = (await editor.prompt("Hello.")).of_kind("usage_update")[-1]
    async with simulate(UsageFix(), agent=kernel) as reopened:
        [again] = (await reopened.load(editor.session_id)).of_kind("usage_update")
    assert again == live
