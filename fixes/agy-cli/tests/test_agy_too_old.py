import sys

import pytest

from agyproxy import RpcError
from agyproxy.testing import AGYPROXY, spawned


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.parametrize(("version", "told"), [("1.1.14", True), ("1.5.13", False)])
async def test_an_agy_without_acp_is_pointed_to_stream_json(tmp_path, version, told):
    agy = tmp_path / "agy"
    agy.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version} || exit 2\n')
    agy.chmod(0o755)
    command = (*AGYPROXY, "--only", "agy-cli", "--binary-path", str(agy))
    async with spawned(*command, start=False) as editor:
        with pytest.raises(RpcError) as caught:
            await editor.initialize()
    assert ("--channel stream-json" in caught.value.message) == told
