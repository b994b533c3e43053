from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    reply = await editor.prompt("create notes.txt hello ;; run echo hi")
    lines = []
    for call in reply.tool_calls:
        shown = [
            "a diff" if part["type"] == "diff" else part["content"]["text"].strip("`\n")
            for part in call.get("content", ())
        ]
        lines.append(
            f"tool: {call['title']} ({call['status']}) shows {''.join(shown) or 'nothing'}"
        )
    return lines


scenario = Scenario("A new file shows twice, once as failed, and commands show no output.", play)
