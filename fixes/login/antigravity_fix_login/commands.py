"""`agyproxy login` and `agyproxy logout`. The kernel gets and keeps the tokens itself."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import attrs
import click
import trio

from agyproxy import (
    AUTH_REQUIRED,
    JSON,
    Authenticate,
    Elicit,
    ElicitResult,
    Forward,
    Logout,
    NewSession,
    Proxy,
    RpcError,
    UserError,
    on,
)
from agyproxy.acp.client import Client
from agyproxy.antigravity import is_cli
from agyproxy.bus import Lines
from agyproxy.cli import agent_command, offer_install, run
from agyproxy.errors import unknown
from agyproxy.settings import Settings
from antigravity_fix_login import Login, browser
from antigravity_fix_login.redirect import Redirect

_GOOGLE_ACCOUNT = "oauth-personal"
_PASTE = (
    "If your browser is on another machine, it will end at a page that can't be reached.\n"
    "Paste that page's address here, and press Enter."
)


class _Terminal(Client):
    """Takes the link as an editor would: by a URL elicitation."""

    def __init__(self, open_browser: bool) -> None:
        self._open_browser = open_browser
        self._redirect: Redirect | None = None
        self.saw_link = False

    @on
    async def elicit(self, request: Elicit, forward: Forward[Elicit, ElicitResult]) -> ElicitResult:
        if not (link := request.url):
            return await forward(request)
        click.echo(f"Open this link to sign in:\n\n{link}\n")
        if self._open_browser:
            self.start_soon(browser.open_link, link, os.environ)
        self._redirect = Redirect.of(link)
        if self._redirect:
            click.echo(_PASTE)
        if not self.saw_link:
            self.start_soon(self._take_pastes)
        self.saw_link = True
        return ElicitResult(action="accept")

    async def _take_pastes(self) -> None:
        lines, data = Lines(), None
        while data != b"":
            data = await _read_input()
            for line in lines.feed(data):
                try:
                    if self._redirect and line.strip():
                        await _fetch(self._redirect.checked(line.decode(errors="replace")))
                except UserError as error:
                    click.echo(error, err=True)


async def _read_input() -> bytes:
    # Not `sys.stdin`, whose lock an abandoned thread would still hold at exit.
    try:
        return await trio.to_thread.run_sync(os.read, 0, 2**16, abandon_on_cancel=True)
    except OSError:
        return b""


async def _fetch(address: str) -> None:
    import httpx

    try:
        # The environment could name a proxy, which must not see the code.
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            await client.get(address)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UserError(f"The kernel didn't take the address ({type(error).__name__}).") from None


def _for_signing_in(settings: Settings) -> Settings:
    """The stream-json channel has no sign-in of its own. It shares that of `agy acp`."""
    channel = "cli" if settings.general.channel == "stream-json" else settings.general.channel
    only = list({"startup"} & settings.plugins.keys())
    general = attrs.evolve(settings.general, channel=channel, only=only, mode=None)
    return attrs.evolve(settings, general=general)


def _proxy(settings: Settings) -> Proxy:
    # The agent's log has the sign-in's state in it, and an error brings its last lines anyway.
    return settings.proxy(
        Login(), launch=lambda: browser.without_browser(settings.launch()), stderr=lambda line: None
    )


@agent_command
@click.option("--method", metavar="ID", help="How to sign in. Replaces the saved method.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def login(settings: Settings, method: str | None, no_browser: bool) -> None:
    """Sign in to Antigravity, on this machine or over SSH."""
    settings = _for_signing_in(settings)
    # A program that pipes the address in can't answer for the user.
    if os.isatty(0) or not no_browser:
        offer_install(settings)
    if not run(_sign_in, settings, _Terminal(not no_browser), method):
        launch = settings.launch()
        sys.exit(subprocess.call([*launch.argv, "--login"], env=launch.env))


async def _sign_in(settings: Settings, terminal: _Terminal, method: str | None) -> bool:
    """False if the agent has a better dialogue of its own."""
    async with terminal.connected(_proxy(settings)):
        agent = await terminal.initialize(elicitation={"url": {}})
        offered = [str(each.get("id")) for each in agent.auth_methods]
        if method and method not in offered:
            raise unknown("sign-in method", method, offered)
        if is_cli(agent) and method in (None, _GOOGLE_ACCOUNT):
            return False
        # Signing in overwrites the saved method, which every editor shares.
        if method is None and await _opens_a_session(terminal):
            already = "Already signed in. `--method` changes how: " + ", ".join(offered)
            click.echo("Signed in." if terminal.saw_link else already)
            return True
        method = method or await _choose(agent.auth_methods)
        if method == "gemini-api-key" and not os.environ.get("GEMINI_API_KEY"):
            click.echo("This method needs GEMINI_API_KEY in the editor's environment.", err=True)
        await terminal.request(Authenticate(method_id=method))
        click.echo("Signed in.")
    return True


async def _opens_a_session(terminal: _Terminal) -> bool:
    """The only way to learn of a sign-in without looking at the credentials."""
    with tempfile.TemporaryDirectory(prefix="agyproxy-", ignore_cleanup_errors=True) as folder:
        try:
            await terminal.request(NewSession(cwd=folder, mcp_servers=[]))
        except RpcError as error:
            if error.code != AUTH_REQUIRED or terminal.saw_link:
                raise
            return False
    return True


async def _choose(methods: Sequence[JSON]) -> str:
    if not methods:
        raise UserError("This agent offers no way to sign in.")
    by_number = {str(number): each for number, each in enumerate(methods, 1)}
    if not os.isatty(0):
        return str(methods[0].get("id"))
    for number, each in by_number.items():
        click.echo(f"{number}. {each.get('name')}")
    while True:
        click.echo("Sign in with [1]: ", nl=False)
        if not (answer := await _read_input()):
            raise click.Abort
        with contextlib.suppress(KeyError):
            return str(by_number[answer.decode(errors="replace").strip() or "1"]["id"])


@agent_command
def logout(settings: Settings) -> None:
    """Sign out of Antigravity, for every editor on this machine."""
    run(_sign_out, _for_signing_in(settings))
    click.echo("Signed out.")


async def _sign_out(settings: Settings) -> None:
    client = Client()
    async with client.connected(_proxy(settings)):
        if not (await client.initialize()).supports("auth", "logout"):
            raise UserError("This agent offers no way to sign out.")
        await client.request(Logout())
