from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    sessions = [editor.session_id, await editor.new_session(), await editor.new_session()]
    replies = [editor.prompt("sleep 4 ;; say Done.", session) for session in sessions]
    lines = []
    for number, reply in enumerate(replies, 1):
        await reply
        lines += [f"agent {number}: {notice}" for notice in reply.notices]
        lines.append(f"agent {number} ran from {reply.seconds - 4:.0f} s to {reply.seconds:.0f} s")
    return lines


scenario = Scenario(
    "Agents that share an account all run at once (here, with two seats).",
    play,
    options={"enabled": True, "seats": 2, "start_interval": 0},
)
