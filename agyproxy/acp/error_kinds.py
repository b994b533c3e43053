"""The values of `data.kind` in the errors that agyproxy and its fixes make."""

import enum


class ErrorKind(enum.StrEnum):
    """Why a request failed. Compare it with `error.detail("kind")`."""

    # What Google's programs report, sorted alike on every channel.
    QUOTA = "quota"
    RATE_LIMIT = "rate_limit"
    CAPACITY = "capacity"
    ACCOUNT = "account"
    NETWORK = "network"
    INPUT_TOO_LONG = "input_too_long"
    ATTACHMENT = "attachment"
    MCP = "mcp"
    ENGINE_LOST = "engine_lost"
    MODEL = "model"

    # A turn that didn't get anywhere.
    EMPTY_TURN = "empty_turn"
    HANG = "hang"
    CHECKPOINT = "checkpoint"
    TIME_LIMIT = "time_limit"

    # What agyproxy refused or stopped.
    POLICY = "policy"
    TOOL_CAP = "tool_cap"
    PROMPT_TOO_LONG = "prompt_too_long"
    QUEUE_TIMEOUT = "queue_timeout"
    QUEUE_BROKEN = "queue_broken"
    SIGN_IN = "sign_in"
    NOT_SAVED = "not_saved"
    SESSION_IN_USE = "session_in_use"

    # The processes.
    AGENT_NOT_STARTED = "agent_not_started"
    AGENT_EXITED = "agent_exited"
    AGY_EXITED = "agy_exited"
    NO_HARNESS = "no_harness"
    CRASH_LOOP = "crash_loop"
    TIMEOUT = "timeout"
    SESSION_LOST = "session_lost"
    MIDDLEWARE = "middleware"
