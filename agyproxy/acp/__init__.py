"""The Agent Client Protocol on the bus: messages, the shared view, the proxy and recovery."""
