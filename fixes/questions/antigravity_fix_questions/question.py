"""A question of the kernel's as a form and as text, and what the model is told of the answer."""

from typing import TYPE_CHECKING, NamedTuple

from agyproxy import PermissionOption, RequestPermission
from agyproxy.antigravity import phrases

if TYPE_CHECKING:
    from agyproxy import Elicit, ElicitResult


class Answer(NamedTuple):
    choice: PermissionOption | None = None
    words: str = ""


def is_question(dialog: RequestPermission) -> bool:
    return dialog.tool_call.tool_call_id.startswith(phrases.QUESTION_ID)


def as_form(question: RequestPermission) -> "Elicit":
    """No field has a default, which would be a choice."""
    from agyproxy import Elicit

    choices = [{"const": each.option_id, "title": each.name} for each in question.options]
    fields = {"choice": {"type": "string", "title": "Choose", "oneOf": choices}} if choices else {}
    fields["other"] = {"type": "string", "title": "Or answer in your own words"}
    call_id = question.tool_call.tool_call_id
    return Elicit.form(
        _title(question), fields, session_id=question.session_id, tool_call_id=call_id
    )


def read_form(question: RequestPermission, result: "ElicitResult") -> Answer:
    chosen, words = result.answer("choice"), result.answer("other")
    choice = next((each for each in question.options if each.option_id == chosen), None)
    return Answer(choice, words.strip() if isinstance(words, str) else "")


def as_text(question: RequestPermission) -> str:
    names = (" ".join(each.name.split()) for each in question.options)
    choices = "".join(f"{number}. {name}\n" for number, name in enumerate(names, 1))
    return f"\n\n{_title(question)}\n\n{choices}\nAnswer with a number, or in your own words.\n\n"


def read_text(question: RequestPermission, text: str) -> Answer:
    """Only a number is a choice, in whatever script. The model makes sense of anything else."""
    digits = text.strip().removesuffix(".")
    number = int(digits) if digits.isdecimal() and len(digits) < 4 else 0
    return Answer(question.options[number - 1] if 0 < number <= len(question.options) else None)


def note(dialog: RequestPermission, choice: PermissionOption | None) -> str:
    """What the model needs to know of a message that stands in this dialog's place."""
    title = _title(dialog)
    if not is_question(dialog):
        return f"The user wrote this instead of approving a tool call, which did not run: {title}"
    if choice:
        return f"This message answers your question: {title}\nThe user chose: {choice.name}"
    choices = "; ".join(f"{n}. {each.name}" for n, each in enumerate(dialog.options, 1))
    return f"The user wrote this after your question: {title}\nIts choices were: {choices}"


def _title(dialog: RequestPermission) -> str:
    return dialog.tool_call.title or "untitled"
