from agyproxy.testing import Scenario, Simulation


async def play(editor: Simulation) -> list[str]:
    reply = await editor.prompt("think Plan. ;; say Hello.")
    titles = [update["title"] for update in reply.of_kind("session_info_update")]
    ids = {update["messageId"] for update in reply.updates if "messageId" in update}
    empty = await editor.prompt([])
    return [
        f"title: {titles[0] if titles else 'none'}",
        f"messages with an id: {len(ids)}",
        f"an empty prompt: {empty.error['message'] if empty.error else 'goes to the model'}",
    ]


scenario = Scenario("A thread has no title or message ids, and takes an empty prompt.", play)
