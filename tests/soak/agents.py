"""The two agents of the soak, and the work that each can be given."""

import collections
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

import attrs

from tests.soak.messages import MARKER, reply_chunks


@attrs.frozen
class Agent:
    #: From a seed to the command line.
    command: Callable
    #: Work that ends with the whole reply, unless a fault or a cancel gets in its way.
    healthy: list
    #: Work after which a reply may or may not come.
    odd: list
    #: Work that must never end as a success.
    failing: list
    #: Gives, for each marker, the session of each time that the model heard it.
    heard: Callable
    has_engines: bool = False
    #: Further flags for agyproxy.
    flags: tuple = ()
    #: A session's database, from the run's folder.
    database: str = "home/.gemini/antigravity-acp/conversations/{session}.db"


@contextlib.contextmanager
def simulated_kernel(folder):
    journal, program = folder / "journal", Path(__file__).with_name("kernel.py")

    def heard():
        found = collections.defaultdict(list)
        for marker, session in map(str.split, journal.read_text().splitlines()):
            found[marker].append(session)
        return found

    tools = ["run echo hi", "run exit 1", "read", "edit", "create", "ask", "mcp", "subagent 0.01"]
    tools += ["background sleep 0.02", "timer 0.01", "compact", "latex", "leak", "stream 300"]
    yield Agent(
        lambda seed: [sys.executable, program, journal, "1.2.1" if seed % 2 else "1.5"],
        healthy=["plain"] * len(tools) + tools,
        odd=[
            *("cut", "garbage", "junk", "flood 5000", "stream 20000", "empty", "retry", "loop 30"),
            *("forget", "deaf 2", "stop max_tokens"),
        ],
        failing=[
            *("half", "crash checkpoint", "fail model", "fail quota", "fail engine"),
            *("hang harness", "idle", "fail credits", "error Words that no list has."),
        ],
        heard=heard,
    )


@contextlib.contextmanager
def real_engine(folder, python=None):
    from tests.engine.environments import NEWEST, engine_python
    from tests.engine.model import HttpError, Model, Reply, Thought, run_command, view_file

    times, called = collections.Counter(), set()
    notes = folder / "notes.txt"
    notes.write_text("alpha\n")

    def answer(request):
        # The engine sends the whole conversation each time, so a repeat shows within one request.
        del model.requests[:]
        markers = [found[0] for text in request.prompts if (found := MARKER.search(text))]
        for marker, count in collections.Counter(markers).items():
            times[marker] = max(times[marker], count)
        last = request.prompts[-1] if request.prompts else ""
        if not (found := MARKER.search(last)):
            return "Followed up."
        marker, work = found[0], last.split("\n")[1]
        if work in ("fail", "empty"):
            return HttpError(400) if work == "fail" else Reply()
        if work in ("run", "read") and marker not in called:
            called.add(marker)
            call = run_command("echo hi", folder) if work == "run" else view_file(notes)
            return Reply(Thought(marker), call)
        return Reply(Thought(marker), *reply_chunks(marker))

    with Model() as model:
        model.always(answer)
        program = Path(__file__).parents[1] / "engine/agent"
        command = [python or engine_python(NEWEST), program, "--model-url", model.url]
        yield Agent(
            lambda seed: command,
            healthy=["plain", "plain", "run", "read"],
            odd=["empty"],
            failing=["fail"],
            heard=lambda: {marker: [None] * count for marker, count in times.items()},
            has_engines=True,
        )
