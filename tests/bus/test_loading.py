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


def test_a_cycle_is_named():
    with pytest.raises(UserError, match=r"cycle: (a → b → a|b → a → b)"):
        in_order([make("A", before=["b"]), make("B", before=["a"])])


@pytest.mark.parametrize("name", ["A", "Z"])
@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"place": 3, "before": ["m"]}, "k l * m n o"),
        ({"place": -1, "after": ["m"]}, "k l m * n o"),
        ({"place": -1, "after": ["k", "n"], "before": ["o"]}, "k l m n * o"),
        ({"place": -1, "before": ["m"]}, "* k l m n o"),
    ],
)
def test_a_middleware_leaves_its_place_as_far_as_it_must(name, declared, expected):
    others = [make(each, place=int(place)) for each, place in zip("KLMNO", "01112", strict=True)]
    ordered = in_order([make(name, **declared), *others])
    assert [each.name for each in ordered] == expected.replace("*", name.lower()).split()


def test_a_move_takes_along_those_that_name_the_one_that_moved():
    middleware = [make("A", after=["b"]), make("B", after=["c"]), make("C", place=1)]
    assert [each.name for each in in_order(middleware)] == ["c", "b", "a"]


def test_nobody_is_moved_by_what_another_declares():
    with pytest.raises(UserError, match="cycle"):
        in_order([make("A"), make("B", place=1), make("C", after=["b"], before=["a"])])


def missing():
    raise ImportError("No module named 'gone'")


@pytest.mark.parametrize("find", [missing, lambda: int])
def test_broken_code_is_logged_and_left_out_unless_it_is_a_guard(find, caplog):
    assert Plugin("broken", find, str).load(Middleware, dict) is None
    assert "'broken' can't be loaded" in caplog.text
    with pytest.raises(UserError, match="guard 'broken' can't be loaded"):
        Plugin("broken", find, str, guard=True).load(Middleware, dict)
