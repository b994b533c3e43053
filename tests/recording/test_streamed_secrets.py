"""A chunk is written before the next one comes, so a secret's first pieces can't wait for it."""

import pytest

from agyproxy.recording.masking import MASK, MessageMasker

VALUE = "QZXJ7QZXJ8QZXJ9QZXJ7QZXJ8QZXJ9QZXJ"


def streamed(text, size, **environ):
    masker, shown = MessageMasker(environ), ""
    for start in range(0, len(text), size):
        chunk = {"params": {"update": {"content": {"text": text[start : start + size]}}}}
        shown += masker.message(chunk, "site")["params"]["update"]["content"]["text"]
    return shown


@pytest.mark.parametrize(
    "form",
    [
        *("sk-{}", "ghp_{}", "xai-{}", "AIza{}", "AKIA{}", "hf_{}", "eyJ{0}.{0}", "Bearer {}"),
        *("token: {}", "postgres://me:{}@db"),
    ],
)
def test_no_piece_of_a_shape_shows(form):
    for size in (1, 3, 7, 16):
        assert not set(streamed(f"It is {form.format(VALUE)} now", size)) & set("QZXJ789")


def test_at_most_three_characters_of_a_known_value_show():
    for size in (1, 3, 7, 16):
        shown = streamed(f"It is {VALUE} now", size, SHOP_TOKEN=VALUE).replace(MASK, "")
        assert shown in [f"It is {VALUE[:length]} now" for length in range(4)]


def test_ordinary_text_is_kept():
    text = "Ask the task-runner at http://localhost:3000/a for a token, a key or the password. QZX."
    for size in (1, 3, 7, 16):
        assert streamed(text, size, SHOP_TOKEN=VALUE) == text
