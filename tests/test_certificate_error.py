"""Hosts and `agyproxy ask` show only a turn's error, so that must name the cause."""

import pytest

from agyproxy.testing import on_mock_clock, simulate
from agyproxy.testing.kernel import Kernel
from antigravity_fix_errors import Errors
from antigravity_fix_startup import Startup


@pytest.mark.parametrize("sign", ["log", "text", "none"])
@on_mock_clock
async def test_the_error_names_the_remedy_for_a_certificate(sign, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))

    async def model(turn):
        if sign == "log":
            await turn.stderr("ssl.SSLError: [SSL: CERTIFICATE_VERIFY_FAILED]", level="E")
        said = "x509: unknown authority" if sign == "text" else ""
        await turn.fail(f"Agent execution error: Error 502, Message: {said}, Status: Bad Gateway")

    async with simulate(Errors(), Startup(), agent=Kernel(model=model)) as editor:
        error = str((await editor.prompt("Hello.")).error)
    assert ("SSL_CERT_FILE" in error) == (sign != "none")
    assert ("Check your network" in error) == (sign == "none")
