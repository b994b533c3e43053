"""The model's questions: as a form where the editor has forms, or else as numbered text."""

from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import EDITOR
from agyproxy.antigravity.channels.engine.calls import Call, RefusedError
from agyproxy.bus import JSON, Model, Request


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Form(Request[Model]):
    method = "elicitation/create"
    toward = EDITOR

    session_id: str
    mode: str
    message: str
    requested_schema: JSON


@attrs.frozen
class Question:
    text: str
    choices: Sequence[str]
    several: bool


def questions_of(call: Call) -> list[Question]:
    asked = call.arguments.get("questions")
    if not (isinstance(asked, list) and asked and all(dig(each, "question") for each in asked)):
        raise RefusedError("questions must be a list, with a question in each entry.")
    return [
        Question(
            str(each["question"]),
            list(dict.fromkeys(map(str, choices))) if isinstance(choices, list) else [],
            each.get("is_multi_select") is True,
        )
        for each in asked
        for choices in [each.get("options")]
    ]


def as_form(session_id: str, questions: Sequence[Question]) -> Form:
    """No field has a default, since nothing is chosen for the user."""
    fields: dict[str, Any] = {}
    for n, question in enumerate(questions, 1):
        choice = {"type": "string", "enum": question.choices}
        if question.choices:
            field = {"type": "array", "items": choice} if question.several else choice
            fields[f"choice_{n}"] = {"title": question.text, **field}
        title = "Or your own answer" if question.choices else question.text
        fields[f"answer_{n}"] = {"type": "string", "title": title}
    message = questions[0].text if len(questions) == 1 else f"{len(questions)} questions"
    schema = {"type": "object", "properties": fields}
    return Form(session_id=session_id, mode="form", message=message, requested_schema=schema)


def answers_in(result: Model, questions: Sequence[Question]) -> str:
    content = result.raw.get("content") if result.raw.get("action") == "accept" else None
    lines = []
    for n, question in enumerate(questions, 1):
        chosen = dig(content, f"choice_{n}")
        given = [*(chosen if isinstance(chosen, list) else [chosen]), dig(content, f"answer_{n}")]
        answer = "; ".join(str(each) for each in given if each) or "(not answered)"
        lines.append(f"{question.text}\n{answer}")
    return "\n\n".join(lines)


def as_text(questions: Sequence[Question]) -> str:
    blocks = [
        "\n".join([f"**{q.text}**\n", *(f"{n}. {text}" for n, text in enumerate(q.choices, 1))])
        for q in questions
    ]
    return "\n\n" + "\n\n".join([*blocks, "Answer by number, or in your own words."]) + "\n"
