"""ACP over WebSocket, with connections that outlive their links."""
