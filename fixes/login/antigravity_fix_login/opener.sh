#!/bin/sh
# Many programs take BROWSER for the path of one program, so this stands for the command line.
exec "$ANTIGRAVITY_FIX_LOGIN_PYTHON" -E -P "${0%.sh}.py" "$@"
