"""Which defects a real kernel still has. Run by hand: `python -m tests.live [-- COMMAND...]`."""
