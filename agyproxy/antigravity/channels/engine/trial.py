"""Trying the model's server for `doctor`, without spending anything."""

import urllib.parse

from agyproxy.antigravity.channels.engine.api import Api, ApiError
from agyproxy.antigravity.channels.engine.options import Options
from agyproxy.bus import RpcError
from agyproxy.errors import UserError


async def try_server(options: Options, key: str) -> str:
    """What was found. Raises `UserError`, with the remedy."""
    async with Api(options, key) as api:
        try:
            api.check_key()
            models = await api.models()
        except ApiError as error:
            raise UserError(api.error(error.failure).message) from None
        except RpcError as error:
            raise UserError(error.message) from None
    host = urllib.parse.urlsplit(options.address).hostname
    found = "not tried" if options.api == "vertex" else f"{len(models)} models"
    return f"{options.api} at {host}, {'with' if key else 'without'} a key: {found}"
