"""Middleware for Agent Client Protocol agents, on Trio."""
