"""The part of `agyproxy doctor` that starts the agent: a handshake and an empty session."""

import contextlib
import tempfile

import trio

from agyproxy.acp.client import Client
from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    CloseSession,
    DeleteSession,
    InitializeResult,
    NewSession,
)
from agyproxy.antigravity import is_engine, phrases
from agyproxy.bus import RpcError
from agyproxy.cli._report import Report
from agyproxy.transports.launch import Launch

_LOG_IN = "Run `agyproxy login`."
_SEE_LOG = "For the agent's whole log, run `agyproxy ask hello` with AGYPROXY_TRACE=1."
#: The shortest time that an editor is known to allow for a start.
_SLOW_SECONDS = 20
_SECONDS_TO_CLOSE = 5


class SignInWatch(Middleware):
    """When a sign-in has expired, the kernel begins a new one by itself and waits for minutes."""

    # Nearest to the agent, so that no fix has taken the link out of the log.
    place = Place.AGENT + 1

    def __init__(self) -> None:
        self.waiting = trio.CancelScope()

    async def launch(self, launch: Launch) -> Launch:
        return launch.with_env(BROWSER="true", NO_BROWSER="true", PYTHONUNBUFFERED="1")

    def stderr(self, line: str) -> str | None:
        if phrases.SIGN_IN not in line:
            return line
        self.waiting.cancel()
        return None


async def try_agent(proxy: Proxy, watch: SignInWatch, seconds: float, report: Report) -> bool:
    """Whether the handshake succeeded. No prompt is sent, so no quota is used."""
    client, started = Client(), trio.current_time()
    with tempfile.TemporaryDirectory(prefix="agyproxy-doctor-", ignore_cleanup_errors=True) as cwd:
        async with client.connected(proxy):
            try:
                with trio.fail_after(seconds):
                    agent = await client.initialize()
            except (RpcError, trio.TooSlowError) as error:
                report.add("handshake", "fail", _explain(error, seconds), _SEE_LOG)
                return False
            _report_handshake(agent, trio.current_time() - started, report)
            with watch.waiting:
                await _open_session(client, agent, cwd, seconds, report)
            if watch.waiting.cancelled_caught:
                report.add("sign-in", "fail", "The sign-in has expired.", _LOG_IN)
    return True


def _report_handshake(agent: InitializeResult, elapsed: float, report: Report) -> None:
    detail = f"{agent.name or 'The agent'} {agent.version} answered in {elapsed:.1f} s"
    if elapsed < _SLOW_SECONDS:
        report.add("handshake", "ok", detail)
    else:
        report.add("handshake", "note", detail, "If your editor gives up, raise its time limit.")


async def _open_session(
    client: Client, agent: InitializeResult, cwd: str, seconds: float, report: Report
) -> None:
    try:
        with trio.fail_after(seconds):
            opened = await client.request(NewSession(cwd=cwd, mcp_servers=[]))
    except trio.TooSlowError as error:
        report.add("sign-in", "fail", _explain(error, seconds), f"It may have expired. {_LOG_IN}")
    except RpcError as error:
        if error.code == AUTH_REQUIRED:
            report.add("sign-in", "fail", "Not signed in.", _LOG_IN)
        else:
            report.add("session", "fail", _explain(error, seconds), _SEE_LOG)
    else:
        if not is_engine(agent):
            report.add("sign-in", "ok", "A session opened without asking for one")
        ending = DeleteSession if agent.supports("sessionCapabilities", "delete") else CloseSession
        with contextlib.suppress(RpcError), trio.move_on_after(_SECONDS_TO_CLOSE):
            await client.request(ending(session_id=opened.session_id or ""))


def _explain(error: RpcError | trio.TooSlowError, seconds: float) -> str:
    if isinstance(error, RpcError):
        return ": ".join(str(part) for part in (error.message, error.detail("details")) if part)
    return f"No answer within {seconds:g} s (--timeout)."
