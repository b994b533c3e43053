"""Registering agyproxy in the settings of editors, and changing nothing else there."""
