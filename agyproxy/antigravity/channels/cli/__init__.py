"""The channel to `agy acp`, the ACP server that is built into the `agy` program."""
