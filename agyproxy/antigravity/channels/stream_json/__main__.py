"""`python -m agyproxy.antigravity.channels.stream_json PATH_OF_AGY`: the agent, on stdio."""

import os
import shutil
import sys

import trio

from agyproxy.antigravity.channels.stream_json.server import Server
from agyproxy.transports.log import log_to_stderr
from agyproxy.transports.stdio import Stdio


async def main(program: str) -> None:
    await Server([program], os.environ, log_to_stderr().write).serve(Stdio().stream)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m agyproxy.antigravity.channels.stream_json PATH_OF_AGY")
    # Each session runs it from another folder.
    trio.run(main, os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1]))
