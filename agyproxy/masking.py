"""Taking secrets out of text, for recordings, logs, errors, `doctor` and `setup`. No I/O.

A secret is known by its name (`DB_PASS=…`, `--token …`), by its shape, or by having been met
under such a name before.
"""

import bisect
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

MASK = "[masked]"

Span = tuple[int, int]

_PASSWORD = r"(?:passw(?:or)?d|passphrase|(?<![a-z])pass|(?<=[-_;])pwd|(?<=[-_])pw)"
_KEY = r"(?:(?:api|access|account|private|secret)[-_ ]?key|key[-_](?:base|data))"
# A name often ends in which one it is: PASSWORD_PROD, API_KEY_2.
_WHICH = r"(?:_?\d{1,2}|_(?:prod|production|staging|dev|test|old|new))?"
_WORDS = rf"(?:(?:{_KEY}|token|secret|credentials?|{_PASSWORD}){_WHICH})"
_NAME = rf"(?:{_WORDS}|authorization|auth(?:orization)?[-_]?code|cookie|[-_](?:key|pat|auth))"
_URL_REST = r"""[^\s"'<>)\\]"""
_VALUE = r"""(?:\\?"([^"\\\n]+)|'([^'\n]+)|([^\s"'&\\=][^\s"'&\\]*))"""
_QUOTE = r"""\\?["']"""
# A token starts where no ASCII word goes on, or right after an escape such as "\n" or "%3D".
_START = r"(?:(?<![A-Za-z0-9_])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_COLOUR = r"(?:\x1b|\\x1b|\\u001b)\[[\d;]*m"

# Each shape is a text that must be there, which saves time, and a pattern. What is masked is the
# group that matched, or else the whole.
_SECRETS = (
    ("aiza", r"AIza[\w-]{4,}"),
    (".", rf"(?<!-){_START}(?:ya29\.[\w.-]+|(?:AQ\.A|(?:eyJ|SG\.)[\w-]{{8,}}\.)[\w.-]{{10,}})"),
    ("/0", rf"{_START}(?:1/|4)/0[\w-]{{10,}}"),
    ("-", rf"{_START}(?:sk-|GOCSPX-|glpat-|xox[a-z]-|xapp-|pypi-AgE|xai-(?=\w{{30}}))[\w-]{{12,}}"),
    ("hooks", r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)"),
    ("_", rf"{_START}(?:gh[pousr]|github_pat|[sr]k_(?:live|test)|gsk|whsec)_\w{{12,}}"),
    ("_", rf"{_START}(?:npm|hf)_(?=[A-Za-z]{{0,40}}\d|[A-Za-z]{{30}})\w{{16,}}"),
    ("ia", rf"{_START}A[KS]IA[A-Z0-9]{{12,}}"),
    ("private key", r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(.+?)(?:-----END|\Z)"),
    ("bearer", r"(?i)\bBearer +(?=[a-z]{0,40}[\d_=-]|[a-z]{20})([\w.~+/=-]{6,})"),
    ("authoriz", r"""(?i)authorization\\?["']? ?[:=] *(?:\[?\\?["'])?(?:\w+ +)?+([\w.~+/=-]+)"""),
    ("authoriz", r"""(?i)authorization.{0,400}?\b(?:response|signature)="?([\w%+/=-]+)"""),
    ('"auth', r"""auth\\?": *\\?"([\w+/=]{12,})"""),
    ("cookie:", r"""(?i)cookie: *([\w.-]+=[^"'\n]+)"""),
    ("://", r"://([^\s/:]{0,200}:[^\s/\"']{1,2000}|[\w-]{20,200})@"),
    # A password may hold a slash that nobody escaped. Digits before one are a port.
    ("://", r"://([\w.-]{0,200}:(?!\d*/)[^\s@\"']{1,200})@"),
    ("curl", r"""\bcurl\b.{0,400}? (?:-u ?|--user[ =])\\?["']?[^\s:]{1,200}:([^\s"'\\]+)"""),
    ("mysql", r"\bmysql\w{0,10} .{0,200}?(?<= )-p" + _VALUE),
    ("login", r"\bmachine\s+\S{1,200}\s+login\s+\S{1,200}\s+password\s+(\S+)"),
    ("=", rf"[?&#](?:code|key|sig|signature)=({_URL_REST}+)"),
    ("=", rf"""(?i)(?:{_WORDS}|(?-i:_KEY|_PAT))\\?["']?\]?(?:: \w+ | *:?)=>? *{_VALUE}"""),
    (":", rf"""(?i)(?:{_WORDS}|(?-i:_KEY))\\?["']? *: *(?=\\?["']){_VALUE}"""),
    # A bare "token:" also occurs in prose, so there the value must look like one.
    (":", rf"(?i)(?:{_PASSWORD}|[-_]{_WORDS}|api[-_ ]?key|(?-i:_KEY)): +{_VALUE}"),
    # An unquoted password may have spaces, so it ends with its line or at the next field.
    (":", rf"""(?i){_PASSWORD}{_WHICH}: +([^\s"'\\](?:(?![,;]? +[\w-]+[:=])[^\r\n"\\])*)"""),
    (":", rf"(?i){_WORDS}: +(?=[a-z_-]{{0,40}}\d)([\w.~+/=-]{{8,}})"),
    ("--", rf"(?i)(?<![\w-])--[\w-]{{0,40}}?{_NAME}[ =](?!-){_VALUE}"),
    # The name and its value are neighbours: in a command's list, a header's pair, XML or YAML.
    ("--", rf"(?i){_QUOTE}--[\w-]{{0,40}}?{_NAME}{_QUOTE}, *(?={_QUOTE}[^-]){_VALUE}"),
    ("(", rf"(?i)\(b?{_QUOTE}[\w-]{{0,40}}?{_NAME}{_QUOTE}, *b?(?={_QUOTE}){_VALUE}"),
    ("</", rf"(?i){_WORDS}>([^<\n]{{1,2000}})</"),
    ("value", rf"(?i){_NAME}(?:{_QUOTE})?,?\s+(?:{_QUOTE})?value(?:{_QUOTE})?[:=] *{_VALUE}"),
)
_SIGN_IN_LINKS = (
    ("://", rf"://accounts\.google\.com/({_URL_REST}+)"),
    ("=", rf"[?&#](?:state|client_id|redirect_uri|code_challenge|user_code)=({_URL_REST}+)"),
)
_PROJECTS = (
    ("project", r"(?i)(?<![\w.]/)\bprojects/([\w-]+)|/v\d\w*/projects/([\w-]+)"),
    ("project", r"(?i)\bprojects/([\w-]+)/locations\b"),
    ("project", r"""(?i)\bproject(?:_?number|_?id)?(?:[=:]|\\*["']: ?\\*["'])([\w-]+)"""),
    ("project", r"""(?i)\bproject (?:\\*['"`#]|(?=[a-z-]{0,40}\d|\w{1,40}-\w))([\w-]+)"""),
)
_SHORTEST_REMEMBERED, _MOST_REMEMBERED = 8, 256

_compiled = functools.cache(re.compile)


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag, header or member of this name holds a secret."""
    return _compiled(rf"(?i){_NAME}$").search(name) is not None


class Masker:
    """It also knows the secrets in `environ` by their values, wherever they turn up."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._known: dict[str, None] = {}
        self._in_private_key = False
        for name, value in environ.items():
            if is_secret_name(name) or "SECRET" in name:
                self.remember(value)

    def text(self, text: str) -> str:
        """For what is stored or passed on: without secrets and sign-in links."""
        return without(text, self.spans(text))

    def for_user(self, text: str) -> str:
        """For an error, which users paste into bug reports: without secrets and project ids.

        A sign-in link stays, since the user may have to open it.
        """
        return without(text, self._find(text, _SECRETS + _PROJECTS))

    def log_line(self, line: str) -> str:
        """`for_user`, for each line of a log in turn. A private key takes many lines."""
        if self._in_private_key and re.fullmatch(r"\s*[\w+/=]+\s*", line):
            return MASK
        self._in_private_key = "PRIVATE KEY-----" in line and "-----END" not in line
        return self.for_user(line)

    def arguments(self, argv: Sequence[str]) -> list[str]:
        """A command line, whose secrets are remembered."""
        return [self._argument(flag, each) for flag, each in zip(["", *argv], argv, strict=False)]

    def remember(self, value: str) -> bool:
        """Mask this wherever it turns up from now on. Returns whether it is new."""
        # Of "Bearer xyz", the last word is what turns up elsewhere.
        secret = value.strip().rpartition(" ")[2]
        if len(secret) < _SHORTEST_REMEMBERED or secret == MASK or secret in self._known:
            return False
        self._known[secret] = None
        if len(self._known) > _MOST_REMEMBERED:
            del self._known[next(iter(self._known))]
        return True

    def spans(self, text: str) -> Iterator[Span]:
        """Where `text` would mask."""
        return self._find(text, _SECRETS + _SIGN_IN_LINKS)

    def _find(self, text: str, shapes: Iterable[tuple[str, str]]) -> Iterator[Span]:
        plain, places, removed = _without_colours(text)
        for start, end in self._find_in_plain(plain, shapes):
            yield (
                start + removed[bisect.bisect_right(places, start)],
                end + removed[bisect.bisect_left(places, end)],
            )

    def _find_in_plain(self, text: str, shapes: Iterable[tuple[str, str]]) -> Iterator[Span]:
        lower = text.lower()
        for trigger, pattern in shapes:
            if trigger in lower:
                for found in _compiled(pattern).finditer(text):
                    yield found.span(found.lastindex or 0)
        for secret in self._known:
            if secret in text:
                yield from (found.span() for found in re.finditer(re.escape(secret), text))

    def _argument(self, flag: str, argument: str) -> str:
        follows_its_flag = (
            flag in ("-H", "--header")
            or (flag.startswith("-") and "=" not in flag and is_secret_name(flag))
            or (flag == "-p" and not re.fullmatch(r"[\d.:]+", argument))
            or (flag in ("-u", "--user") and ":" in argument)
        )
        if follows_its_flag:
            self.remember(argument)
            return MASK
        if re.fullmatch(r"-p(?=.*[A-Z])(?=.*\d)\S{6,}", argument):
            self.remember(argument[2:])
            return "-p" + MASK
        if assigned := re.fullmatch(r"(?s)((?:--env=|-e)?[\w.-]+)=(.+)", argument):
            name, value = assigned.groups()
            if is_secret := is_secret_name(name):
                self.remember(value)
            if is_secret or flag in ("-e", "--env") or name.startswith("--env="):
                return f"{name}={MASK}"
        return self.text(argument)


def _without_colours(text: str) -> tuple[str, list[int], list[int]]:
    """The plain text, where in it each colour code was, and the running total of their lengths."""
    places: list[int] = []
    removed = [0]
    for code in _compiled(_COLOUR).finditer(text):
        places.append(code.start() - removed[-1])
        removed.append(removed[-1] + len(code[0]))
    return _compiled(_COLOUR).sub("", text) if places else text, places, removed


def without(text: str, spans: Iterable[Span]) -> str:
    """`text` with a mask in place of each span. Spans may overlap, or start before the text."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position : max(start, 0)], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]]) if parts else text
