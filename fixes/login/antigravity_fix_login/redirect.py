"""Checking the address that a browser on another machine ended up at."""

from typing import Self
from urllib.parse import SplitResult, parse_qs, urlsplit, urlunsplit

import attrs

from agyproxy import UserError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@attrs.frozen
class Redirect:
    """Where a sign-in link leads in the end: the kernel's port, with this attempt's state."""

    address: SplitResult
    state: str

    @classmethod
    def of(cls, link: str) -> Self | None:
        """None unless the link is Google's and comes back to a port of this machine."""
        try:
            url = urlsplit(link)
            if (url.scheme, url.netloc) != ("https", "accounts.google.com"):
                return None
            query = parse_qs(url.query)
            if url.path == "/AccountChooser":
                return cls.of(query["continue"][0])
            address = urlsplit(query["redirect_uri"][0])
            is_local = address.scheme == "http" and address.hostname in _LOOPBACK
            return cls(address, query["state"][0]) if is_local and address.port else None
        except (KeyError, ValueError):
            return None

    def checked(self, pasted: str) -> str:
        """The address to fetch. Any request ends the attempt, so a wrong one is never made."""
        text, expected = pasted.strip().strip("\"'<>"), self.address
        try:
            # Some browsers leave the scheme out of their address bar.
            url = urlsplit(text if "://" in text.partition("?")[0] else f"http://{text}")
        except ValueError:
            url = urlsplit("")
        same_page = (url.path or "/") == (expected.path or "/")
        if (url.scheme, url.netloc) != ("http", expected.netloc) or not same_page:
            raise UserError(f"That is not the final address, which starts {expected.geturl()}")
        query = parse_qs(url.query)
        if query.get("state") != [self.state]:
            raise UserError("That address is cut short, or belongs to another sign-in.")
        if not (query.keys() & {"code", "error"} and url.query.isprintable()):
            raise UserError("That address has no code in it. Copy all of it.")
        return urlunsplit(expected._replace(query=url.query, fragment=""))
