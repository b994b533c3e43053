import trio

from agyproxy.testing import Kernel, Scenario, Simulation, transcript


async def play(editor: Simulation) -> list[str]:
    await editor.initialize(elicitation={"url": {}})
    signing_in = editor.start("authenticate", {"methodId": "oauth-personal"})
    await trio.sleep(10)
    lines = []
    for request in editor.messages("elicitation/create"):
        lines.append(f"dialog: {request['params']['url'].partition('?')[0]}?…")
        editor.answer(request, {"action": "accept"})
        await editor.idle()
        editor.agent.finish_sign_in()
    answer = await editor.answer_to(signing_in)
    return [
        *(lines or ["editor: shows nothing for five minutes"]),
        *transcript([answer], editor.sent),
    ]


scenario = Scenario(
    "The sign-in link goes to a log, and the editor waits.",
    play,
    kernel=lambda folder: Kernel(signed_in=False),
    start=False,
)
