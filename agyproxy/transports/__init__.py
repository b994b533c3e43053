"""The ways bytes reach an editor or an agent."""
