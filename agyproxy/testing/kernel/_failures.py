"""The words in which the kernel reports a failed turn."""

_LOST = "Agent connection was lost and could not be re-established: "
_QUOTA = "Usage Limit Reached\n\nYou have reached your current quota for this period."


def execution_error(reason: str) -> str:
    return f'Agent execution error: Agent execution terminated due to error. ("{reason}")'


def _provider(code: int, message: str, status: str) -> str:
    return execution_error(
        f"agent executor error: Error {code}, Message: {message}, Status: {status}"
    )


FAILURES = {
    "model": _provider(400, "unknown provider for model gemini-3.8-flash", "400 Bad Request"),
    "quota": f"{_QUOTA} Your limit will reset in 1 hour, 28 minutes.",
    "quota-date": f"{_QUOTA} Your limit will reset on Jan 5, 2027 14:30 UTC.",
    "exhausted": _provider(429, "Resource has been exhausted.", "RESOURCE_EXHAUSTED"),
    "capacity": _provider(503, "MODEL_CAPACITY_EXHAUSTED", "UNAVAILABLE"),
    "demand": "This model is currently experiencing high demand. Please try again later.",
    "api-key": "API key not valid. Please pass a valid API key.",
    "certificate": _provider(502, "certificate verify failed", "502 Bad Gateway"),
    "mcp": "The MCP server 'probe' failed to initialize",
    "harness": "Agent execution error: Harness process exited unexpectedly (WS close code 1006).",
    "engine": f"{_LOST}Failed to rebuild agent: received 1000 (OK); then sent 1000 (OK)",
    "checkpoint": "Agent execution error: could not find doneCh for checkpoint",
}

OVERLAP = f"{_LOST}Concurrent receive_steps() calls are not supported on this connection."
EMPTY_OUTPUT = (
    'Model produced invalid output. ("model output error: model output must contain either '
    'output text or tool calls, these cannot both be empty, please try again")'
)
