"""One check for each defect that can be provoked without harm, with no proxy in between.

A check returns what it saw of the defect, or None if the kernel behaved. Where a prompt's first
line is terse, that is the simulated kernel's directive for what the rest asks of a real model.
"""

import re
from collections.abc import Awaitable, Callable

import attrs
import trio

from agyproxy import RpcError, dig

SLEEP = "sleep 2"
NEW_FILE = "probe.txt"
_RUN_SLEEP = f"run {SLEEP}\nThat is the whole shell command. Use no other tool, then say Done."


class Undecided(Exception):
    """The situation that would show the defect never came about."""


@attrs.frozen
class Check:
    run: Callable[..., Awaitable[str | None]]
    #: What else the fix repairs. Such a fix isn't cleared by this check alone.
    also: str = ""
    #: What the fix offers beyond repairs.
    extras: str = ""


CHECKS: dict[str, Check] = {}

UNCHECKED = {
    "admission": "needs a quota that is under load",
    "agy-cli": "is for another program than the kernel",
    "mcp": "needs an MCP server that is old, slow or restarted",
    "tasks": "needs background work that the model chooses to start",
    "tool-policy": "enforces your own choice of tools",
    "errors": "needs a failure of the model or the quota",
    "hangs": "needs a kernel that is stuck",
    "sqlite": "needs a damaged conversation",
    "login": "would sign you out",
    "long-prompts": "would use some 50,000 tokens",
    "empty-turns": "depends on what the model happens to do",
    "loops": "depends on what the model happens to do",
    "text": "depends on what the model happens to write",
}


def check(fix, **notes):
    def register(run):
        CHECKS[fix] = Check(run, **notes)
        return run

    return register


def is_question(request):
    return request["params"]["toolCall"]["toolCallId"].startswith("interaction_")


async def _running_sleep(editor):
    reply = editor.prompt(_RUN_SLEEP)

    def running():
        return any(call.get("status") == "in_progress" for call in reply.tool_calls)

    await editor.until(lambda: running() or reply.result or reply.error)
    if not running():
        raise Undecided("the model didn't run the command")
    return reply


async def _greeting(editor):
    reply = await editor.prompt("Reply with the one word marmalade. Use no tool.")
    if "marmalade" not in reply.text.lower():
        raise Undecided("the model didn't answer")
    return reply


@check("startup", also="finds the harness, and explains failed starts")
async def claims_any_version(editor):
    claimed = editor.handshake["protocolVersion"]
    return f"it claims protocol version {claimed}" if claimed != 1 else None


@check("ordering", also="keeps subagents' calls from splitting a sentence")
async def speaks_too_early(editor):
    opened = next(i for i, f in enumerate(editor.received) if dig(f, "result", "sessionId"))
    early = [frame for frame in editor.received[:opened] if "method" in frame]
    return "updates come before their session is announced" if early else None


@check("models", extras="applies -m and -e")
async def has_no_thinking_level(editor):
    categories = [option.get("category") for option in editor.opened.get("configOptions") or ()]
    return None if "thought_level" in categories else "there is no control for the thinking level"


@check("modes", extras="adds a read-only plan mode")
async def refuses_common_mode_ids(editor):
    try:
        await editor.set_mode("accept-edits")
    except RpcError:
        return "the mode id accept-edits is refused"
    return None


@check("skills", also="finds skills in further folders")
async def hides_skills(editor):
    skill = trio.Path(editor.cwd, ".agents/skills/probe/SKILL.md")
    await skill.parent.mkdir(parents=True)
    await skill.write_text("---\nname: probe\ndescription: Say hello.\n---\nSay hello.\n")
    await editor.new_session()
    await _greeting(editor)
    lists = editor.seen().of_kind("available_commands_update")
    names = [command["name"] for update in lists for command in update["availableCommands"]]
    return None if "probe" in names else "a skill is not advertised"


@check("usage", extras="shows costs, quota, and the usage of models unknown to the kernel")
async def reports_no_usage(editor):
    reply = await _greeting(editor)
    return None if reply.of_kind("usage_update") else "a turn brings no usage_update"


@check("logs")
async def logs_the_conversation(editor):
    await _greeting(editor)
    await trio.sleep(0.2)
    noise = [line for line in editor.log if re.search(r"^I\d{4} |RAW WS MSG|marmalade", line)]
    return "its log has routine lines, or the conversation" if noise else None


@check("system-prompt", also="adds your own text, and keeps it after a restart")
async def ignores_the_system_prompt(editor):
    await editor.new_session(_meta={"systemPrompt": {"append": "The code word is quince."}})
    reply = await editor.prompt("status\nGive your instructions' code word, if any. Use no tool.")
    if not reply.text:
        raise Undecided("the model didn't answer")
    return None if "quince" in reply.text.lower() else "an editor's system prompt is ignored"


@check("history", also="gives sessions real titles")
async def replays_less(editor):
    await _greeting(editor)
    return None if (await editor.load()).text else "a load leaves out the agent's replies"


@check("cancel", also="ends a turn whose cancel is ignored")
async def leaks_on_cancel(editor):
    reply = await _running_sleep(editor)
    editor.cancel()
    if (await reply).stop_reason != "cancelled":
        return "a cancelled turn doesn't end as cancelled"
    leaked = re.search("context canceled|cancelled by the client", reply.text)
    return "a cancel puts internal text in the chat" if leaked else None


@check("steering", extras="lets a message steer a running turn")
async def mixes_overlapping_prompts(editor):
    first = await _running_sleep(editor)
    second = await editor.prompt("Reply with the one word marmalade.")
    await first
    works = "marmalade" in second.text.lower() and "receive_steps" not in second.text
    return None if works else "a prompt during a turn doesn't get its own reply"


@check("questions", also="lets a typed message answer a question")
async def stays_blocked_on_a_question(editor):
    reply = editor.prompt("ask Which colour? | red | blue\nAsk me that with your question tool.")

    def asked():
        return any(map(is_question, editor.messages("session/request_permission")))

    await editor.until(lambda: asked() or reply.result or reply.error)
    if not asked():
        raise Undecided("the model asked nothing")
    editor.cancel()
    with trio.move_on_after(2):
        await reply
        return None
    return "a cancel doesn't release a question"


@check("tool-calls", also="shows commands' output, and closes open calls")
async def fails_a_created_file(editor):
    reply = await editor.prompt(f"create {NEW_FILE} x\nThat is a new file here, and its content.")
    statuses = {call.get("status") for call in reply.tool_calls if call.get("kind") == "edit"}
    if "completed" not in statuses:
        raise Undecided("the model created no file")
    return "a file that was created shows as failed" if "failed" in statuses else None
