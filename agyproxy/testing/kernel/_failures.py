"""The ways in which a turn fails, and the traces that each leaves in the chat, log and database."""

import re
from typing import Literal

import attrs

from ._pipes import Json

#: When the log's error line arrives, compared with the answer to the prompt.
ErrorLog = Literal["before", "after", "absent"]

_GENERAL = "Agent execution error: "
_LOST = "Agent connection was lost and could not be re-established: "
_QUOTA = "Usage Limit Reached\n\nYou have reached your current quota for this period."
_TERMINATED = "Agent execution terminated due to error."
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


@attrs.frozen
class Failure:
    #: What the kernel says in the chat.
    text: str
    #: The SDK's exception, as the log's traceback ends. None if the kernel logs nothing.
    exception: str | None = None
    #: Field 24.3 of the engine's error step. None if the engine writes no step.
    step: Json | None = None


def api_error(code: int, message: str, *, text: str | None = None) -> Failure:
    """An error of Google's API. The chat gets only its message, unless the kernel has a `text`."""
    status = _STATUSES.get(code, "UNKNOWN")
    once = f"Error {code}, Message: {message}, Status: {status}, Details: []"
    reason = f"{once}: {once}"  # The engine says it twice.
    return attrs.evolve(engine_error(reason, code), text=text or message)


def engine_error(reason: str, code: int = 0) -> Failure:
    """An error that ends the engine's run, and that the kernel shows with its general prefix."""
    short = f"agent executor error: {reason}"
    step = {"message": _TERMINATED, "short": short, "code": code}
    if code in (400, 401, 403):
        raised = f'{_TERMINATED} ("{short}")'
        return Failure(_GENERAL + raised, f"AntigravityConnectionError: {raised}", step)
    return Failure(_GENERAL + reason, f"AntigravityExecutionError: {reason}", step)


def mcp_error(server: str, reason: str) -> Failure:
    raised = f"MCP load failed for {server}: {reason}"
    return Failure(
        f"The MCP server '{server}' failed to initialize: {reason}. Fix the MCP server, or remove "
        "it from your configuration and start a new session, to continue.",
        f"AntigravityExecutionError: {raised}",
        {
            "message": "There was a network issue connecting to the server, please try again.",
            "short": f"failed to construct executor: {raised}",
            "code": 2,
        },
    )


def _sdk_error(raised: str) -> Failure:
    return Failure(_GENERAL + raised, f"AntigravityExecutionError: {raised}")


def _gateway_error(code: int, message: str, status: str) -> Failure:
    return engine_error(f"Error {code}, Message: {message}, Status: {code} {status}", code)


_NO_QUOTA = "You have exhausted your capacity on this model. Your quota will reset after 1h28m3s."

NAMED = {
    "model": _gateway_error(400, "unknown provider for model gemini-3.8-flash", "Bad Request"),
    "quota": api_error(
        429, _NO_QUOTA, text=f"{_QUOTA} Your limit will reset in 1 hour, 28 minutes."
    ),
    "quota-date": api_error(
        429, _NO_QUOTA, text=f"{_QUOTA} Your limit will reset on Jan 5, 2027 14:30 UTC."
    ),
    "exhausted": api_error(429, "Resource has been exhausted (e.g. check quota)."),
    "credits": api_error(429, "Your prepayment credits are depleted."),
    "capacity": api_error(503, "No capacity available for model gemini-3.8-flash on the server"),
    "demand": api_error(
        503, "This model is currently experiencing high demand. Please try again later."
    ),
    "api-key": api_error(400, "API key not valid. Please pass a valid API key."),
    "too-long": api_error(
        400, "The input token count exceeds the maximum number of tokens allowed (1048576)"
    ),
    "image": api_error(
        400,
        "Unable to process input image. Please retry or report in "
        "https://developers.generativeai.google/guide/troubleshooting",
    ),
    "certificate": _gateway_error(502, "certificate verify failed", "Bad Gateway"),
    "network": engine_error(
        'model unreachable: doRequest: error sending request: Post "http://127.0.0.1:50457/v1beta1'
        '/projects/my-project/locations/global/models/gemini-3.8-flash:streamGenerateContent": EOF'
    ),
    "mcp": mcp_error("probe", 'connection closed: calling "initialize": client is closing: EOF'),
    "harness": _sdk_error("Harness process exited unexpectedly (WS close code 1006)."),
    "engine": Failure(f"{_LOST}Failed to rebuild agent: received 1000 (OK); then sent 1000 (OK)"),
    "checkpoint": _sdk_error("could not find doneCh for checkpoint"),
}
FAILURES = {name: failure.text for name, failure in NAMED.items()}

OVERLAP = f"{_LOST}Concurrent receive_steps() calls are not supported on this connection."
EMPTY_OUTPUT_STEP = {
    "message": "Model produced invalid output.",
    "short": "model output error: model output must contain either output text or tool calls, "
    "these cannot both be empty, please try again",
}
EMPTY_OUTPUT = '{message} ("{short}")'.format(**EMPTY_OUTPUT_STEP)


def failure_for(kind: str, code: int | None = None) -> Failure:
    """The failure with this name, or else one that says exactly these words in the chat."""
    if kind in NAMED:
        return NAMED[kind]
    if code is not None:
        return api_error(code, kind)
    if known := next((each for each in NAMED.values() if each.text == kind), None):
        return known
    if kind.startswith(_LOST):
        return Failure(kind)
    if kind.startswith(_GENERAL):
        status = re.search(r"Error (\d{3}), Message: ", kind)
        failure = engine_error(kind.removeprefix(_GENERAL), int(status[1]) if status else 0)
        return attrs.evolve(failure, text=kind)
    return api_error(400, kind)
