"""Real processes under faults. docs/soak.md describes the method."""
