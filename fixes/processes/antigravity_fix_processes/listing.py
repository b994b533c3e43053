"""What the model is told of the tools."""

_ID = {"type": "integer", "description": "The number that `start` gave the process"}
_WAIT = {
    "type": "number",
    "description": "Seconds to wait for output first: 2 by default, 60 at most",
}

TOOLS = [
    {
        "name": "start",
        "description": "Start a shell command that keeps running, such as a dev server or a "
        "watcher. It lives until it is stopped or the session ends. Keep it in the foreground: "
        "no `&`, no nohup.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "cwd": {"type": "string", "description": "By default, the workspace"},
                "wait": _WAIT,
            },
            "required": ["command"],
        },
    },
    {
        "name": "read",
        "description": "Get a process's new output, and whether it still runs. Without an id, "
        "list the processes.",
        "inputSchema": {"type": "object", "properties": {"id": _ID, "wait": _WAIT}},
    },
    {
        "name": "stop",
        "description": "Stop a process and everything that it started.",
        "inputSchema": {"type": "object", "properties": {"id": _ID}, "required": ["id"]},
    },
]


def instructions(server: str) -> str:
    return (
        "To run something that does not end by itself, such as a dev server or a watcher, call the "
        f'tool `start` of the MCP server `{server}` with {{"command": "…"}}, not run_command. A '
        "command that run_command leaves running keeps the user waiting, and is killed by their "
        'next message. `read` with {"id": N} gives new output, and `stop` ends the process. Use '
        "run_command for everything that ends by itself."
    )
