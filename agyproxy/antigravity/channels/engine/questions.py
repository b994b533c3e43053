"""The model's questions: as a form where the editor has forms, or else as numbered text."""

from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy.acp.elicitation import Elicit, ElicitResult
from agyproxy.acp.parts import dig
from agyproxy.antigravity.channels.engine.calls import Call, RefusedError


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


def as_form(session_id: str, questions: Sequence[Question]) -> Elicit:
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
    return Elicit.form(message, fields, session_id=session_id)


def answers_in(result: ElicitResult, questions: Sequence[Question]) -> str:
    lines = []
    for n, question in enumerate(questions, 1):
        chosen = result.answer(f"choice_{n}")
        given = [*(chosen if isinstance(chosen, list) else [chosen]), result.answer(f"answer_{n}")]
        answer = "; ".join(str(each) for each in given if each) or "(not answered)"
        lines.append(f"{question.text}\n{answer}")
    return "\n\n".join(lines)


def as_text(questions: Sequence[Question]) -> str:
    blocks = [
        "\n".join([f"**{q.text}**\n", *(f"{n}. {text}" for n, text in enumerate(q.choices, 1))])
        for q in questions
    ]
    return "\n\n" + "\n\n".join([*blocks, "Answer by number, or in your own words."]) + "\n"
