"""Framing, fuzzed."""

import json
import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.bus.damaged import salvage
from agyproxy.bus.frames import Clipped, Frame, Lines, Unreadable, parser_for
from tests.guarantees.strategies import extras, ids, values


def cut(data, points):
    edges = sorted({0, len(data), *(point % (len(data) + 1) for point in points)})
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


@given(
    st.lists(st.binary(min_size=1).map(lambda b: b.replace(b"\n", b" "))), st.lists(st.integers(0))
)
def test_lines_are_the_same_however_the_bytes_arrive(expected, points):
    lines = Lines()
    found = [
        line for piece in [*cut(b"\n".join(expected), points), b""] for line in lines.feed(piece)
    ]
    assert found == expected


def test_an_endless_line_takes_bounded_memory_and_keeps_its_ends():
    lines, piece = Lines(limit=100_000), b"x" * 65_536
    tracemalloc.start()
    lines.feed(b"head")
    for _ in range(1000):
        assert lines.feed(piece) == []
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    clipped, following = lines.feed(b"tail\nnext\n")
    assert peak < 500_000
    assert (type(clipped), clipped[:4], clipped[-4:]) == (Clipped, b"head", b"tail")
    assert (type(following), following) == (bytes, b"next")


@given(extras)
def test_whatever_python_writes_is_read_and_written_exactly(body):
    line = json.dumps(body).encode()
    frame = parser_for(line)(line)
    assert frame.body == json.loads(line)
    assert json.loads(Frame.of(frame.body).line) == json.loads(line)


damage = st.tuples(st.integers(0, 300), st.integers(0, 40), st.binary(max_size=4))


@settings(max_examples=500)
@given(id=ids, params=values, damages=st.lists(damage, max_size=3))
def test_a_damaged_line_is_read_or_refused_and_never_crashes(id, params, damages):
    line = json.dumps({"jsonrpc": "2.0", "id": id, "method": "m", "params": params}).encode()
    for start, length, junk in damages:
        line = line[:start] + junk + line[start + length :]
    try:
        assert isinstance(parser_for(line)(line).body, dict)
    except Unreadable:
        found = list(salvage(line))
        if all(start > 70 for start, _, _ in damages):
            assert (found[0]["id"], found[0]["method"]) == (id, "m")


def test_an_id_inside_the_params_is_not_taken_for_the_messages():
    line = b'{"jsonrpc":"2.0","method":"note","params":{"a":[[[,"id":5}}'
    assert all("id" not in members for members in salvage(line))
