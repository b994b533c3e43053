"""A program that tells the server when `connect` is gone, even if it was killed.

To the server a killed client looks like a dropped link, and editors do kill their agents. So this
waits for the end of its input, and then ends the connection that the input describes. It runs
without site-packages, and imports next to nothing until then.
"""

import sys

_SECONDS = 3


def main() -> None:
    description = sys.stdin.buffer.read()

    import http.client
    import json
    import ssl

    server = json.loads(description)
    address = (server["host"], server["port"])
    connection = http.client.HTTPConnection(*address, timeout=_SECONDS)
    if server["secure"]:
        tls = ssl.create_default_context(cafile=server["authorities"])
        connection = http.client.HTTPSConnection(*address, timeout=_SECONDS, context=tls)
    connection.request("DELETE", server["resource"], headers=server["headers"])
    connection.getresponse()


if __name__ == "__main__":
    main()
