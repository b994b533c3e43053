"""Most of what imports make stays for good, so the collector need look at it only once."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS, _NEVER = 5000, 2**30


@contextlib.contextmanager
def collecting_only_young() -> Iterator[None]:
    """To collect nothing would be quicker still, but leave 2 MB of garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, _NEVER, _NEVER)
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves the survivors to the oldest generation without another look at each.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*usual)
