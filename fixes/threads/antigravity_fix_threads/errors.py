"""An error's words, put where the editor looks for them."""

from agyproxy import Initialize, RpcError

#: What JSON-RPC and the ACP libraries call an error whose cause is in its `data`.
_CODE_NAMES = ("Internal error", "Invalid params", "Invalid request", "Resource not found")


def readable(error: RpcError, editor: Initialize) -> RpcError:
    """Some editors show only the message, some only `data.details`, and some all of `data`."""
    if not isinstance(error.data, dict | None):
        return error
    message, data = error.message, dict(error.data or {})
    details = data.get("details")
    if message in _CODE_NAMES and details and isinstance(details, str):
        message = details
    if not editor.habits.prints_error_data:
        data["details"] = details or message
    elif "kind" in data:
        # The rest of what agyproxy puts there repeats the message, for programs.
        data = {"kind": data["kind"]}
    elif details == message:
        del data["details"]
    return RpcError(message, code=error.code, data=data or None)
