"""A tiny ACP agent whose turns last until the test hangs up on them.

A turn is a connection to the test's socket, so the system itself ends it if the agent dies. The
agent ignores SIGTERM, so its turn goes on for a second after its proxy was killed.
"""

import json
import signal
import socket
import sys

signal.signal(signal.SIGTERM, signal.SIG_IGN)
RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn"},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as turn:
            turn.sendall(sys.argv[2].encode())
            turn.recv(1)
    answer = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[request["method"]]}
    print(json.dumps(answer), flush=True)
