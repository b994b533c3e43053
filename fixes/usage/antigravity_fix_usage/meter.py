"""One session's token counts and cost."""

import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import attrs

from agyproxy import ContentBlock, TextChunk, ToolUpdate, UsageUpdate, dig

if TYPE_CHECKING:
    from agyproxy.antigravity.conversation.reader import Reader
    from agyproxy.antigravity.conversation.steps import Step, Usage

#: Where engine 0.1.22 compacts.
DEFAULT_SIZE = 256_000
#: What the kernel reports as the size of a window that the engine stores as another.
_KERNELS_WINDOWS = {1_000_000: 1_048_576}
#: The system prompt and the tool definitions, as recorded from kernel 1.5.0.
PREAMBLE_TOKENS = 13_500
BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1024
#: Cancelled and killed replies have no counts. This many are looked through for one that has.
_LOOK_BACK = 50
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh")


@attrs.frozen
class Price:
    """Of a million tokens. Cached ones cost as much as other input, unless `cached` is given."""

    input: float
    output: float
    cached: float | None = None

    def of(self, usage: "Usage") -> float:
        cached = self.input if self.cached is None else self.cached
        return (usage.input * self.input + usage.cached * cached + usage.output * self.output) / 1e6


class Meter:
    def __init__(self) -> None:
        #: The kernel's own latest figures.
        self.native: UsageUpdate | None = None
        #: Whether there have been real figures, which no estimate may replace.
        self.measured = False
        #: Whether the kernel will give figures from the next turn on, which ours should match.
        self.kernel_counts = False
        self.text_bytes = 0
        #: None once a model without a price has been called: a part would pass for the whole.
        self.cost: float | None = 0.0
        self._pricing = threading.Lock()  # Overlapping prompts must not price a row twice.
        self._priced_up_to = -1
        self._model = ""

    def read(self, reader: "Reader", prices: Mapping[str, Price]) -> tuple[int, int] | None:
        """Bring the cost up to date, and return `used` and `size`. Only new rows are read."""
        from agyproxy.antigravity.conversation.steps import StepType

        if prices:
            with self._pricing:
                self._add_cost(reader.steps(after=self._priced_up_to), prices)
        for step in reader.steps(type=StepType.REPLY, backwards=True, limit=_LOOK_BACK):
            if step.usage and step.usage.total:
                size = self.native.size if self.native else reader.context_limit() or step.window
                if self.kernel_counts and not self.native and step.window:
                    size = _KERNELS_WINDOWS.get(step.window, step.window)
                return step.usage.total, size or DEFAULT_SIZE
        return None

    def _add_cost(self, steps: Iterable["Step"], prices: Mapping[str, Price]) -> None:
        for step in steps:
            # A checkpoint names no model. It is taken to be that of the reply before it.
            self._priced_up_to, self._model = step.idx, step.model or self._model
            if self.cost is not None and step.usage:
                price = _price(prices, self._model)
                self.cost = self.cost + price.of(step.usage) if price else None

    def count_prompt(self, blocks: Iterable[ContentBlock]) -> None:
        for block in blocks:
            text = block.text or dig(block.raw, "resource", "text") or block.raw.get("uri")
            media = block.type != "text" and not text
            self.text_bytes += MEDIA_TOKENS * BYTES_PER_TOKEN if media else _size(text)

    def count_update(self, update: TextChunk | ToolUpdate) -> None:
        if isinstance(update, TextChunk):
            self.text_bytes += _size(update.text)
        else:
            output = dig(update.raw_output, "combinedOutput") or update.raw_output
            self.text_bytes += _size(update.raw_input) + _size(output)

    def estimate(self) -> tuple[int, int]:
        """`used` and `size`. The engine compacts before the one could pass the other."""
        used = PREAMBLE_TOKENS + -(-self.text_bytes // BYTES_PER_TOKEN)
        return min(used, DEFAULT_SIZE), DEFAULT_SIZE


def _price(prices: Mapping[str, Price], model: str) -> Price | None:
    family, _, effort = model.rpartition("-")
    return prices.get(model) or (prices.get(family) if effort in _EFFORTS else None)


def _size(value: object) -> int:
    return len(str(value or "").encode(errors="replace"))
