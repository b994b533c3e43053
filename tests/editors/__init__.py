"""Real editors in front of agyproxy. Run them with `nox -s editors`."""
