"""What the user is told of a turn that has gone quiet."""

from agyproxy import Attempt
from agyproxy.antigravity import KernelReader

_TITLES_SHOWN = 5
_TITLE_LENGTH = 80


def describe(attempt: Attempt, seconds: float) -> str:
    titles = [call.title or "a tool" for call in attempt.turn.session.tool_calls.values()]
    lines = [f"- {' '.join(title.split())[:_TITLE_LENGTH]}" for title in titles[:_TITLES_SHOWN]]
    if len(titles) > _TITLES_SHOWN:
        lines.append(f"- and {len(titles) - _TITLES_SHOWN} more")
    if lines:
        what = "\n".join(["Still running:", *lines])
    elif attempt.state(KernelReader).waiting_for_tasks:
        what = "It is waiting for a subagent or a timer."
    else:
        what = "No tool is running: it may be waiting for the model, a subagent or a timer."
    span = f"{seconds / 60:.0f} min" if seconds >= 60 else f"{seconds:.0f} s"
    return f"Antigravity has sent nothing for {span}. {what}"
