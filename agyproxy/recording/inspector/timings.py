"""How long the calls of each stage's handlers took."""

import collections
import statistics

from agyproxy.recording.file import Event

#: For each stage, the index of a call that has been timed up to its `forward`.
OpenCalls = dict[str, int]


class Timings:
    def __init__(self) -> None:
        self._calls = collections.defaultdict[str, list[int]](list)

    def add(self, event: Event, begun: OpenCalls | None, ended: OpenCalls | None) -> None:
        """Count the calls that an event carries.

        A run without `whole_calls` has two times for a request's handler. The first comes with
        the request, and is noted in `begun`. The second comes with its answer, and is added to
        the call in `ended`.
        """
        took = event.get("took")
        for stage, times in took.items() if isinstance(took, dict) else ():
            times = [t for t in times if isinstance(t, int)] if isinstance(times, list) else []
            calls = self._calls[stage]
            if times and ended and stage in ended:
                calls[ended.pop(stage)] += times.pop()
            calls += times
            if times and begun is not None:
                begun[stage] = len(calls) - 1

    def table(self) -> list[tuple[str, int, float, int]]:
        """For each stage: its name, its number of calls, and their median and most microseconds."""
        rows = [(k, len(v), statistics.median(v), max(v)) for k, v in self._calls.items() if v]
        return sorted(rows, key=lambda row: -row[3])
