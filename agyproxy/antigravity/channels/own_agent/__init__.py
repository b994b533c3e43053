"""What the channels share whose ACP agent is agyproxy's own."""
