"""`python kernel.py JOURNAL PROFILE`: the simulated kernel, noting what its model hears."""

import os
import sys

import trio
from messages import MARKER, reply_chunks

from agyproxy.testing.kernel import Kernel, directives
from agyproxy.testing.kernel._stdio import standard_streams

FRAME = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"none","update":{}}}\n'
DAMAGE = {
    "cut": FRAME[:50] + b"\n" + FRAME[:70] + FRAME,
    "garbage": b"\xff\xfe\0\n[1,2]\n{}\n" + b"[" * 100_000 + b'\n{"id":[],"result":1}\n',
}


async def model(turn):
    found = MARKER.search(turn.text)
    if not found:
        await turn.say("Followed up.")
        return
    os.write(journal, f"{found[0]} {turn.prompt.session_id}\n".encode())
    await turn.think(found[0])
    work = turn.text.split("\n")[1]
    if work in DAMAGE:
        await turn.write(DAMAGE[work])
    elif work != "plain":
        await directives(turn)
    if work != "empty":
        await turn.say(*reply_chunks(found[0]))


async def serve():
    kernel = Kernel(sys.argv[2], model, os.environ["GEMINI_HOME"], keep_records=False)
    return await kernel.serve(*standard_streams(), env=os.environ)


if __name__ == "__main__":
    journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    sys.exit(trio.run(serve) % 256)
