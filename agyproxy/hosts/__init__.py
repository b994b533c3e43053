"""Antigravity as a model inside programs that have their own agent loop and tools.

`plugins/` holds the JavaScript that those hosts load, `catalog` installs it, and `middleware` is
what `agyproxy host` adds to the chain for it.
"""
