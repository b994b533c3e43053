"""An MCP server on stdio, with the tools `echo` and `other`, and any that its arguments name."""

import json
import sys

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        text = request.get("params", {}).get("arguments", {}).get("text", "")
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "demo", "version": "1"},
            },
            "tools/list": {
                "tools": [
                    {"name": n, "inputSchema": schema} for n in ("echo", "other", *sys.argv[1:])
                ]
            },
            "tools/call": {"content": [{"type": "text", "text": f"echo: {text}"}]},
        }.get(request["method"])
        error = {"error": {"code": -32601, "message": "No such method."}}
        if "id" in request:
            answer = {"result": result} if result else error
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
