from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs
import pytest

from agyproxy import UserError, option
from agyproxy.bus.options import Text, build_options, from_environment


@attrs.frozen
class Options:
    seconds: float = option(1, "", env={"OLD_MS": lambda value: int(value) / 1000})
    count: int = option(1, "", validator=attrs.validators.ge(1))
    on: bool = option(False, "")
    text: str | None = option(None, "")
    names: Sequence[str] = option((), "")
    style: Literal["a", "b"] = option("a", "")
    folder: Path | None = option(None, "")
    prices: Mapping[str, float] = attrs.Factory(dict)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("seconds", "2", 2.0),
        ("seconds", "0.5", 0.5),
        ("on", "True", True),
        ("on", "0", False),
        ("text", "123", "123"),
        ("text", 'a="b"', 'a="b"'),
        ("names", "a, b", ("a", "b")),
        ("names", '["a,b"]', ("a,b",)),
        ("names", "", ()),
        ("style", "b", "b"),
        ("folder", "/a b", Path("/a b")),
        ("prices", "{x = 1}", {"x": 1.0}),
    ],
)
def test_text_is_read_as_the_options_type(key, text, value):
    assert getattr(build_options(Options, "fix", {key: Text(text)}), key) == value


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("second", 1, "Unknown fix option 'second'. The nearest is 'seconds'."),
        ("seconds", Text("5s"), "expected a number, not '5s' in fix.seconds"),
        ("seconds", -1, "expected zero or more"),
        ("seconds", Text("nan"), "expected zero or more"),
        ("count", 1.5, "expected a whole number"),
        ("count", True, "expected a whole number"),
        ("count", 0, "'count' must be >= 1"),
        ("on", "false", "expected true or false"),
        ("names", "abc", "expected a list"),
        ("style", "c", "expected one of a, b"),
        ("prices", {"x": "dear"}, "expected a number, not 'dear' in fix.prices['x']"),
    ],
)
def test_a_bad_value_is_named(key, value, words):
    with pytest.raises(UserError) as caught:
        build_options(Options, "fix", {key: value})
    assert words in str(caught.value)


def test_our_own_variable_wins_over_one_that_the_option_names():
    assert from_environment(Options, "APP_my-fix", {"OLD_MS": "500"}) == {"seconds": 0.5}
    both = {"OLD_MS": "500", "APP_MY_FIX_SECONDS": "3"}
    assert from_environment(Options, "APP_my-fix", both) == {"seconds": "3"}
