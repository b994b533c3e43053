"""Google's real engine, offline, behind an ACP layer of our own. See docs/engine-tests.md."""
