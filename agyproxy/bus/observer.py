"""A way to watch the bus at work."""

from collections.abc import Sequence

from agyproxy.bus.frames import Frame
from agyproxy.bus.messages import Side


class Observer:
    """Sees every message and every edit. Override what you need; nothing here may raise."""

    #: Whether it must see each message alone, never a burst that the protocol has joined.
    sees_each_message = True

    def connected(self, side: Side) -> None:
        """A new peer took its place at `side`. Its ids start afresh."""

    def received(self, side: Side, frame: Frame) -> None:
        """The peer at `side` sent `frame`."""

    def sent(self, side: Side, frame: Frame) -> None:
        """`frame` was queued for the peer at `side`."""

    def handled(
        self, name: str, toward: Side, before: Frame | None, after: Sequence[Frame], seconds: float
    ) -> None:
        """The middleware `name` took `before` and, `seconds` later, passed on `after`.

        `before` is None for a message that it made, repeated or released. `after` is empty if it
        dropped, held or answered the message, and holds `before` itself if nothing changed.
        """

    def timed(self, name: str, seconds: float) -> None:
        """One call of a handler of `name` has ended. Its waits for `forward` don't count."""

    def raised(self, name: str, where: str, frame: Frame | None, error: Exception) -> None:
        """Like `failed`, with the handler's name and the message that it had, if any."""
        self.failed(name, error)

    def failed(self, name: str, error: Exception) -> None:
        """The middleware `name` raised `error`."""
