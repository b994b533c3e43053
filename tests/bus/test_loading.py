import itertools

import pytest

from agyproxy import UserError
from agyproxy.bus import Middleware, in_order
from agyproxy.bus.loading import Plugin


def make(name, **attributes):
    return type(name, (Middleware,), attributes)()


def test_order_is_declared_and_never_depends_on_the_order_of_discovery():
    middleware = [
        make("Z", place=-1),
        make("C", before=["a"]),
        make("A", after=["absent"]),
        make("B", after=["a"]),
        make("D"),
    ]
    for shuffled in itertools.permutations(middleware):
        assert [each.name for each in in_order(shuffled)] == ["z", "c", "a", "b", "d"]


@pytest.mark.parametrize("second", [{"before": ["a"]}, {"place": -1}])
def test_a_cycle_is_named(second):
    with pytest.raises(UserError, match=r"cycle: (a → b → a|b → a → b)"):
        in_order([make("A", before=["b"]), make("B", **second)])


def missing():
    raise ImportError("No module named 'gone'")


@pytest.mark.parametrize("find", [missing, lambda: int])
def test_broken_code_is_logged_and_left_out_unless_it_is_a_guard(find, caplog):
    assert Plugin("broken", find, str).load(Middleware, dict) is None
    assert "'broken' can't be loaded" in caplog.text
    with pytest.raises(UserError, match="guard 'broken' can't be loaded"):
        Plugin("broken", find, str, guard=True).load(Middleware, dict)
