"""The simulated kernel, with a model that logs what it sees to `~/prompts.jsonl`.

It obeys only the directives after the last `>>`, so a transcript's old ones don't run again.
"""

import functools
import json
import os
from pathlib import Path

from agyproxy.testing.kernel import Kernel
from agyproxy.testing.kernel import __main__ as program
from agyproxy.testing.kernel._directives import DIRECTIVES


async def model(turn):
    seen = {
        "pid": os.getpid(),
        "session": turn.prompt.session_id,
        "text": turn.text,
        "types": [block["type"] for block in turn.prompt.blocks],
        "model": turn.prompt.model,
        "system": turn.prompt.system_prompt,
        "tools": turn.mcp_tools,
        "run_command": turn.can("run_command"),
    }
    with (Path.home() / "prompts.jsonl").open("a") as log:
        print(json.dumps(seen), file=log)
    script = turn.text.rpartition(">>")[2].partition("<<")[0] if "<<" in turn.text else "say Fine."
    for order in script.split(";;"):
        word, _, rest = order.strip().partition(" ")
        await DIRECTIVES[word](turn, rest)


program.Kernel = functools.partial(Kernel, model=model)
program.main()
