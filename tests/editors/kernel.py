"""The simulated kernel on stdio, with a model that acts out a small task."""

import os
import sys
from pathlib import Path

import trio

from agyproxy.testing import Kernel
from agyproxy.testing.kernel._stdio import standard_streams

FAILED = "F.\nFAILED test_calc.py::test_add - assert -1 == 5\n1 failed, 1 passed in 0.02s\n"


async def model(turn):
    match turn.text.split():
        case ["Run", *_]:
            await turn.run("pytest -q", output=FAILED, exit_code=1)
            await turn.say("One test fails: `add` subtracts.")
        case ["Fix", *_]:
            await turn.edit("src/calc.py", "a - b", "a + b")
            await turn.say("`add` now adds.")
        case ["Ask", *_]:
            await turn.say(f"You chose {await turn.ask('Which licence?', 'MIT', 'Apache')}.")
        case ["Explain", *_]:
            await turn.say("It starts like this:\n\n```py\ndef add(")
            await turn.fail("Your prepayment credits are depleted.", code=429)
        case ["Build", *_]:
            await turn.run("make all", seconds=600)
        case ["Think", *_]:
            await turn.stall()
        case _:
            await turn.say(f"I am {turn.prompt.model}.")


async def serve():
    kernel = Kernel(model=model, home=Path.home() / ".gemini")
    return await kernel.serve(*standard_streams(), argv=sys.argv, env=os.environ)


if __name__ == "__main__":
    sys.exit(trio.run(serve))
