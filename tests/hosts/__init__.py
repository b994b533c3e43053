"""agyproxy inside real pi, Oh My Pi and OpenClaw. See docs/hosts.md."""
