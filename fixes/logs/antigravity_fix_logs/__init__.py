"""The kernel logs much that is routine. Older ones also log the conversation, as `RAW WS MSG`."""

import re

import attrs

from agyproxy import Middleware, Place, option, parse_bool
from agyproxy.antigravity import is_kernel, phrases

_GLOG = r"(?P<level>[IWEF])\d{4} [\d:.]+ +\d+ [^\s\]]+\] "
_PYTHON_LOG = r"(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL):[\w.]+:"
_RELAYED = "harness stderr: "
#: The engine starts most lines with this, whatever their level.
_FALSE_ALARM = "ERROR: logging before google.Init: "
_ROUTINE_LEVELS = ("I", "INFO", "DEBUG")


class Logs(Middleware):
    """Keep conversation text and routine lines out of the editor's log."""

    # Log lines travel toward the editor, so here the other fixes have already read them.
    place = Place.EDITOR + 1

    @attrs.frozen
    class Options:
        trace: bool = option(
            False,
            "Let every line through, prompts and file contents included",
            env={"AGYPROXY_TRACE": lambda value: parse_bool(value, default=False)},
        )

    options: Options

    def applies(self) -> bool:
        return is_kernel(self.view.agent)

    def stderr(self, line: str) -> str | None:
        # The kernel starts logging before the handshake says who it is.
        known = self.view.agent.protocol_version > 0
        if self.options.trace or (known and not self.applies()):
            return line
        return None if _is_noise(line, trust_python_levels=known) else line


def _is_noise(line: str, trust_python_levels: bool) -> bool:
    glog = re.match(_GLOG, line)
    prefix = glog or re.match(_PYTHON_LOG, line)
    start = prefix.end() if prefix else 0
    if line.startswith("RAW WS MSG", start) or "RAW WS MSG: {" in line[:200]:
        return True
    if line.startswith(_RELAYED, start):
        return _engine_line_is_noise(line[start + len(_RELAYED) :].removeprefix(_FALSE_ALARM))
    if not prefix or not (glog or trust_python_levels):
        return False
    return prefix["level"] in _ROUTINE_LEVELS and phrases.SIGN_IN not in line


def _engine_line_is_noise(line: str) -> bool:
    """The engine's lines are all relayed as INFO, so their own level is what counts."""
    if line.startswith("Stdin closed") or line.endswith("context canceled"):
        return True
    glog = re.match(_GLOG, line)
    return bool(glog and glog["level"] == "I")
