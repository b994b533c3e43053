"""The test kit and the simulated kernel."""
