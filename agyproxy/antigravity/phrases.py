"""The kernel's own words. What it says in the model's voice, it sends as one chunk."""

import re
from collections.abc import Iterable

#: The engine says this before it tries again. It is a failure only if nothing follows.
RETRYING = "Encountered retryable error from model provider:"
#: The engine says this each time that it asks the model again, which it does without limit.
EMPTY_OUTPUT = (
    'Model produced invalid output. ("model output error: model output must contain either '
    "output text or tool calls"
)
#: The engine says this of a call with an unknown name or bad arguments, and asks the model again.
INVALID_CALL = 'The model produced an invalid tool call. ("model output error: '
#: In the error of a conversation whose database holds an unfinished checkpoint.
CHECKPOINT = "could not find doneCh for checkpoint"
#: In the answer to a prompt that overlapped another. Nothing failed, and that prompt still runs.
OVERLAP = "Concurrent receive_steps()"
#: How some reports of a failed turn start. Most have no fixed words: see `KernelReader`.
FAILURES = (
    "Agent execution error: ",
    "Agent execution terminated due to error",
    "Agent connection was lost and could not be re-established: ",
    "Usage Limit Reached\n",
    "The MCP server '",
    "Browser automation could not start (",
    "API key not valid. Please pass a valid API key",
    "This model is currently experiencing high demand",
    "Unable to process input image. Please retry",
    "Your prepayment credits are depleted.",
    "The input token count exceeds the maximum number of tokens allowed",
    RETRYING,
)
_CANCELLATIONS = (
    "context canceled by user",
    "context canceled",
    "The request was cancelled by the client.",
    "Trajectory was cancelled.",
)
_CANCELLED_POLICY = r'Policy "\w+" dynamic eval failed: context canceled.*'

#: How any of these texts starts.
OPENINGS = (*FAILURES, EMPTY_OUTPUT, INVALID_CALL, *_CANCELLATIONS, 'Policy "')

#: In the log line that holds a sign-in link.
SIGN_IN = "Open the following link to authenticate"
#: The slash commands that the kernel answers without the model.
LOCAL_COMMANDS = frozenset({"usage", "logout"})
#: The names that the tool which starts a subagent has had.
SUBAGENT_TOOLS = ("invoke_subagent", "start_subagent")
#: How the id of a tool call starts if it is a question to the user.
QUESTION_ID = "interaction_"
#: The only words of a user that agyproxy itself acts on.
STOP_WORDS = (
    *("stop", "cancel", "abort", "halt"),
    *("stopp", "arrête", "detente", "pare", "fermati", "berhenti", "стоп"),
    *("停止", "停", "止めて", "ストップ", "중지", "멈춰", "रुको", "توقف"),
)


def reads_like_failure(text: str) -> bool:
    """Whether a chunk has the wording of a known failure. The model can write the same."""
    if text.startswith("The MCP server '"):
        return bool(re.match(r".*' failed to initialize($|:)|(?s:.*) Fix the MCP server, or", text))
    return text.startswith(FAILURES) and OVERLAP not in text


def is_cancel_text(text: str) -> bool:
    """Whether a chunk is nothing but what the kernel says after a cancel."""
    if not text.startswith(OPENINGS):
        return False
    phrase = "|".join([*map(re.escape, _CANCELLATIONS), _CANCELLED_POLICY])
    return bool(re.fullmatch(rf"(?:(?:{phrase})\s*+)++", text, re.DOTALL))


def is_stop_word(message: str, words: Iterable[str] = STOP_WORDS) -> bool:
    """Whether a message is nothing but one of `words`, give or take case and punctuation."""
    word = (
        message.strip()
        .strip("/.! \u00a0\u202f\u3000\u3002\uff01\uff0e\uff61\u00a1\u0964")
        .casefold()
    )
    return bool(word) and word in map(str.casefold, words)


def introduces_quotation(text: str) -> bool:
    """Whether what follows this text is likely a quotation, and so not the kernel's own."""
    return text.rstrip().endswith((":", "`", '"', "“", ">"))
