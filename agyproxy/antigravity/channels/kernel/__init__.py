"""The channel to `agy_acp_server`, the server that Google publishes for editors."""
