"""Testing middleware between a scripted editor and agent, in memory and in simulated time."""

from agyproxy.testing.agent import ScriptedAgent
from agyproxy.testing.clock import on_mock_clock, run_on_mock_clock
from agyproxy.testing.editor import Editor, Reply, Seen
from agyproxy.testing.kernel import Kernel
from agyproxy.testing.narration import transcript
from agyproxy.testing.processes import AGYPROXY, SIMULATED_KERNEL, spawned
from agyproxy.testing.scenario import Scenario
from agyproxy.testing.simulation import Simulation, extra_checks, simulate
from agyproxy.testing.traffic import Traffic

__all__ = [
    "AGYPROXY",
    "SIMULATED_KERNEL",
    "Editor",
    "Kernel",
    "Reply",
    "Scenario",
    "ScriptedAgent",
    "Seen",
    "Simulation",
    "Traffic",
    "extra_checks",
    "on_mock_clock",
    "run_on_mock_clock",
    "simulate",
    "spawned",
    "transcript",
]
