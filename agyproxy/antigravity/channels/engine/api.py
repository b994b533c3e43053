"""The model's server: its address and key, the models that it has, and its refusals."""

import contextlib
import functools
import itertools
import json
import re
import urllib.parse
from typing import Any, Self

import attrs
import httpx
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import dig
from agyproxy.antigravity.channels.engine.options import KEY_VARIABLES, Options
from agyproxy.antigravity.failures import Failure
from agyproxy.bus import JSON, RpcError
from agyproxy.transports.loopback import is_loopback

#: What Google's own package uses.
GEMINI_MODEL = "gemini-3.8-flash"
LEVELS = ("low", "medium", "high")

_GEMINI_CONTEXT = 1_000_000
_UNKNOWN_CONTEXT = 32_768
_SECONDS_TO_LIST = 10
#: A local model on a CPU can take many minutes over a long prompt.
_SECONDS_OF_SILENCE = 1800


@attrs.frozen
class Model:
    id: str
    name: str
    context: int
    #: Its thinking levels, beside the server's default.
    levels: tuple[str, ...] = ()


class ApiError(Exception):
    def __init__(self, failure: Failure, retry_after: float = 0) -> None:
        self.failure, self.retry_after = failure, retry_after


class Api:
    """The one holder of the key."""

    def __init__(self, options: Options, key: str) -> None:
        self.options = options
        self.is_openai = options.api == "openai"
        self._key = key

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if "_client" in vars(self):
            with trio.CancelScope(shield=True):
                await self._client.aclose()

    @functools.cached_property
    def _client(self) -> httpx.AsyncClient:
        address = urllib.parse.urlsplit(self.options.address)
        name, prefix = ("authorization", "Bearer ") if self.is_openai else ("x-goog-api-key", "")
        local = is_loopback(address.hostname or "")
        return httpx.AsyncClient(
            headers={name: prefix + self._key} if self._key else {},
            timeout=httpx.Timeout(_SECONDS_OF_SILENCE, connect=20),
            # What is meant for this machine goes through no proxy, and needs no certificates.
            trust_env=not local,
            verify=not (local and address.scheme == "http"),
        )

    def check_key(self) -> None:
        if not (self._key.isascii() and self._key.isprintable()):
            message = "The API key has a line break or another character that no key has."
        elif not (self._key or self.options.base_url or self.is_openai):
            message = (
                f"The engine channel has no API key. Set {KEY_VARIABLES[self.options.api]}, or "
                'api_key under [engine] in config.toml. For a local model, set api = "openai".'
            )
        else:
            return
        raise RpcError(message, data={"kind": ErrorKind.ACCOUNT})

    def url(self, path: str) -> str:
        """Users give an address with its version, such as `/v1` or `/v1beta/openai`, or without."""
        base = self.options.address
        version, _, rest = path.lstrip("/").partition("/")
        parts = urllib.parse.urlsplit(base).path.split("/")
        versioned = any(part[:1] == "v" and part[1:2].isdigit() for part in parts)
        return f"{base}/{rest}" if versioned else f"{base}/{version}/{rest}"

    async def open(self, method: str, url: str, body: bytes | None = None) -> httpx.Response:
        """A successful response, which the caller reads and closes. Raises `ApiError`."""
        headers = {"content-type": "application/json"}
        try:
            request = self._client.build_request(method, url, content=body, headers=headers)
            response = await self._client.send(request, stream=True)
            if response.is_success:
                return response
            async with contextlib.aclosing(response):
                await response.aread()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self.unreachable(error) from None
        delay = re.search(r'"retryDelay": ?"(\d+)', response.text)
        wait = delay[1] if delay else response.headers.get("retry-after", "")
        failure = self.refusal(response.text, response.status_code)
        raise ApiError(failure, int(wait[:9]) if wait.isdecimal() else 0)

    def unreachable(self, error: BaseException) -> ApiError:
        """Only an inner cause says that the connection was refused, so all are given."""
        causes = [error]
        for each in causes:
            inner = [each.__cause__ or each.__context__, *getattr(each, "exceptions", ())]
            causes += [cause for cause in inner if cause and cause not in causes]
        said = "; ".join(dict.fromkeys(f"{type(each).__name__} {each}".strip() for each in causes))
        words = f"model unreachable: {said}".lower()
        return ApiError(Failure(ErrorKind.NETWORK, self._without_key(words)))

    def refusal(self, body: str, code: int | None) -> Failure:
        """Sort an error's body, which is JSON from a model's server and anything from a proxy."""
        body, words = self._without_key(body), None
        with contextlib.suppress(ValueError, RecursionError):
            said = json.loads(body)
            words = dig(said, "error", "message") or dig(said, "error") or dig(said, "message")
            code = code or (stated if type(stated := dig(said, "error", "code")) is int else None)
        plain = "" if body.lstrip().startswith("<") else body.strip()[:500]
        text = words if isinstance(words, str) else plain or "the server gave no reason"
        return Failure.of(text, detail=body, code=code)

    def error(self, failure: Failure) -> RpcError:
        """The shared error. Its words assume that the server is Google's, and far away."""
        error = failure.to_error()
        message = error.message.replace("Your Antigravity quota", "Your quota")
        if self.is_openai:
            message = message.replace("Google refused", "The server refused")
            message = message.replace("your network and proxy", "that its server runs at base_url")
        return RpcError(message.replace("sign-in or API key", "API key"), data=error.data)

    def _without_key(self, text: str) -> str:
        # Local servers take any word as a key, and that word may be in a sentence.
        return text.replace(self._key, "<key>") if len(self._key) > 7 else text

    def unlisted(self, id: str) -> Model:
        if self.is_openai:
            return Model(id, id, self.options.context or _UNKNOWN_CONTEXT)
        return Model(id, id, self.options.context or _GEMINI_CONTEXT, LEVELS)

    async def models(self) -> list[Model]:
        """Raises `ApiError`. Vertex lists no models to the holder of a key."""
        if self.options.api == "vertex":
            return []
        with trio.move_on_after(_SECONDS_TO_LIST):
            found = await (self._openai_models() if self.is_openai else self._gemini_models())
            return [attrs.evolve(m, context=self.options.context or m.context) for m in found]
        raise self.unreachable(TimeoutError("timed out"))

    async def _gemini_models(self) -> list[Model]:
        listed = await self._json(self.url("/v1beta/models?pageSize=1000"))
        return [
            Model(
                id := each["name"].removeprefix("models/"),
                str(each.get("displayName") or id),
                _size(each.get("inputTokenLimit")) or _GEMINI_CONTEXT,
                LEVELS if each.get("thinking") else (),
            )
            for each in _entries(dig(listed, "models"), "name")
            if _can_converse(each)
        ]

    async def _openai_models(self) -> list[Model]:
        models = []
        for each in _entries(dig(await self._json(self.url("/v1/models")), "data"), "id"):
            stated = ("context_length", "max_model_len", "max_context_length", "context_window")
            size = _size(*map(each.get, stated), dig(each, "meta", "n_ctx"))
            thinks = "reasoning" in (each.get("supported_parameters") or ())
            if each.get("owned_by") == "library":
                can, size = await self._ask_ollama(each["id"])
                thinks = "thinking" in can
                if "embedding" in can:
                    continue
            levels = LEVELS if thinks else ()
            models.append(Model(each["id"], each["id"], size or _UNKNOWN_CONTEXT, levels))
        # The first is the default. LM Studio marks its embedding model by the name alone.
        return sorted(models, key=lambda model: "embed" in model.id.lower())

    async def _ask_ollama(self, id: str) -> tuple[list[str], int]:
        """A model's capabilities and context. Without `num_ctx`, the size is an upper bound."""
        url = self.options.address.removesuffix("/v1") + "/api/show"
        try:
            shown = await self._json(url, {"model": id})
        except ApiError:
            return [], 0
        words = str(dig(shown, "parameters") or "").split()
        chosen = dict(itertools.pairwise(words)).get("num_ctx", "")
        family = dig(shown, "model_info", "general.architecture")
        most = _size(dig(shown, "model_info", f"{family}.context_length"))
        size = int(chosen) if chosen.isdecimal() else min(most, _UNKNOWN_CONTEXT)
        return dig(shown, "capabilities") or [], size

    async def _json(self, url: str, body: JSON | None = None) -> Any:
        content = json.dumps(body).encode() if body else None
        response = await self.open("POST" if body else "GET", url, content)
        async with contextlib.aclosing(response):
            try:
                return json.loads(await response.aread())
            except httpx.HTTPError as error:
                raise self.unreachable(error) from None
            except ValueError:
                words = "The server's list of models is not JSON. Check base_url under [engine]"
                raise ApiError(Failure(ErrorKind.MODEL, words)) from None


def _can_converse(model: JSON) -> bool:
    """Gemini's list doesn't say what a model puts out. But in a conversation each reply must fit
    in the next request, and the limits of the speech models and most image models rule that out.
    """
    takes, gives = _size(model.get("inputTokenLimit")), _size(model.get("outputTokenLimit"))
    generates = "generateContent" in (model.get("supportedGenerationMethods") or ())
    return generates and not 0 < takes <= gives


def _entries(listed: object, key: str) -> list[JSON]:
    entries = listed if isinstance(listed, list) else []
    return [each for each in entries if isinstance(dig(each, key), str)]


def _size(*candidates: object) -> int:
    return next((each for each in candidates if type(each) is int and each > 0), 0)
