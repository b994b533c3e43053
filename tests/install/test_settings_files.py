"""The settings editor, against files that are generated together with their meaning."""

import json
import re
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.editors import files, jsonc
from agyproxy.editors.catalog import EDITORS, Editor
from agyproxy.editors.document import Document
from agyproxy.editors.entries import Entry
from agyproxy.errors import UserError

WRITTEN = {editor.name: editor for editor in EDITORS if isinstance(editor, Editor)}
ZED = WRITTEN["zed"]
ENTRY = Entry(("/opt/my tools/é/agyproxy",))

KEYS = st.sampled_from(["theme", "url", "a//b", "/*", 'q"', "é😀", "env", "command", ""])
STRINGS = KEYS | st.sampled_from(["https://x.example/a", "*/", "\\", "}", ",]", "\n", "\u2028"])
VALUES = st.recursive(
    STRINGS | st.booleans() | st.none() | st.integers(-9, 2**70) | st.just(1.5e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def settings_files(draw):
    """An editor, a file's text, its value, and its comments."""
    editor = draw(st.sampled_from(list(WRITTEN.values())))
    value = draw(st.dictionaries(KEYS, VALUES, max_size=3))
    inner = value
    for key in editor.format.agents[: draw(st.integers(0, 5))]:
        inner[key] = draw(st.dictionaries(KEYS, VALUES, max_size=2))
        inner = inner[key]
    if editor.format.allowed and draw(st.booleans()):
        value["acp"] = {"allowedAgents": draw(st.lists(KEYS, max_size=2))}
    random = draw(st.randoms(use_true_random=True))
    newline = random.choice(["\n", "\r\n", "\r"])
    comments = []

    def gap():
        blank = random.choice(["", "", " ", "\t", newline, f"{newline}    ", f" {newline}\t"])
        if random.random() < 0.8:
            return blank
        words = f"note{len(comments)} " + random.choice(['"agyproxy": {', "},", "it's", "/* //"])
        comments.append(random.choice([f"// {words}{newline}", f"/* {words}{newline} */"]))
        return blank + comments[-1] + random.choice(["", " ", newline])

    def key_text(key):
        if editor.format.json5 and key.isidentifier():
            return random.choice([key, f"'{key}'"])
        return json.dumps(key, ensure_ascii=random.random() < 0.5)

    def write(item):
        if isinstance(item, dict):
            pairs = random.sample(list(item.items()), len(item))
            parts, ends = [key_text(k) + gap() + ":" + gap() + write(v) for k, v in pairs], "{}"
        elif isinstance(item, list):
            parts, ends = [write(each) for each in item], "[]"
        else:
            return json.dumps(item, ensure_ascii=random.random() < 0.5)
        trailing = random.choice(["", ","]) if parts else ""
        body = ",".join(gap() + part + gap() for part in parts)
        return ends[0] + body + trailing + gap() + ends[1]

    text = random.choice(["", "\ufeff"]) + gap()
    if value or random.random() < 0.5:
        text += write(value) + gap()
    return editor, text, value, comments


def meaning(text, editor):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return json.loads(value) if isinstance(value, bytes) else value

    return plain(Document(text, editor.format.json5).get([]) or {})


def is_subsequence(short, long):
    rest = iter(long)
    return all(character in rest for character in short)


@settings(max_examples=300)
@given(settings_files())
def test_setup_only_adds_and_remove_gives_back_the_same_bytes(case):
    editor, text, value, _ = case
    assert meaning(text, editor) == value
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "settings.json")
        path.write_bytes(text.encode())
        editor.registration(path, ENTRY).apply()
        assert editor.registered(path) == ENTRY.argv()
        assert is_subsequence(text, files.read(path))
        assert not editor.registration(path, ENTRY).needed
        editor.removal(path).apply()
        assert path.read_bytes() == text.encode()


@settings(max_examples=300)
@given(settings_files())
def test_removal_without_a_backup_keeps_every_value_and_comment(case):
    editor, text, value, comments = case
    registered = editor.format.register(text, ENTRY)
    removed = editor.format.unregister(registered)
    inner = value
    for key in editor.format.agents:
        inner = inner.setdefault(key, {})
    assert meaning(removed, editor) == value
    assert all(comment in removed for comment in comments)
    assert len(set(re.findall(r"\r\n|\r|\n", registered))) <= 1


@given(st.sampled_from([None, 2, 4, "\t"]), st.dictionaries(KEYS, VALUES, min_size=1))
def test_plain_json_stays_plain_json_in_its_own_layout(indent, value):
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    entry = {"command": ENTRY.launcher[0], "args": []}
    expected = value | {"agent_servers": {"agyproxy": entry}}
    registered = WRITTEN["jetbrains"].format.register(text, ENTRY)
    assert registered == json.dumps(expected, indent=indent, ensure_ascii=False)


@settings(max_examples=300)
@given(settings_files(), st.data())
def test_a_damaged_file_is_edited_correctly_or_refused(case, data):
    editor, text, _, _ = case
    at = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text("{}[],:\"'/*\\u0x-\n", max_size=3))
    damaged = text[:at] + junk + text[at + data.draw(st.integers(0, 3)) :]
    try:
        registered = editor.format.register(damaged, ENTRY)
    except jsonc.ParseError:
        return
    assert editor.format.registered(registered) == ENTRY.argv()
    assert is_subsequence(damaged, registered)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\r\n  "a": 1\r\n  "b": 2\r\n}', "line 3, column 3: expected ',' or '}'"),
        (b'\xef\xbb\xbf{"a": }', "line 1, column 7: expected a value"),
        (b'{"a": "C:\\Users"}', "line 1, column 7: this string is not closed, or has a stray"),
        (b"{a: 1}", "line 1, column 2: expected a quoted key"),
        (b"{} {}", "line 1, column 4: expected the end"),
        (b"{ /* open", "line 1, column 3"),
        (b"[]", "expected the file to hold an object"),
        (b'{"agent_servers": []}', 'line 1, column 19: expected "agent_servers" to hold an'),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested more than"),
        (b" " * 9_000_000, "at most 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_the_place_named(tmp_path, content, message):
    (path := tmp_path / "settings.json").write_bytes(content)
    with pytest.raises(UserError, match=message):
        ZED.registration(path, ENTRY)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and file modes")
def test_a_link_its_mode_and_bytes_that_are_not_utf8_survive(tmp_path):
    original = b'// caf\xe9\n{"a": 1}'
    (real := tmp_path / "dotfiles.json").write_bytes(original)
    real.chmod(0o640)
    (link := tmp_path / "settings.json").symlink_to(real)
    change = ZED.registration(link, ENTRY)
    assert any("agyproxy" in line for line in change.diff())
    change.apply()
    backup = files.backup_path(link)
    assert link.is_symlink()
    assert real.read_bytes().startswith(original[:-1] + b', "agent_servers"')
    assert backup.read_bytes() == original
    assert real.stat().st_mode & 0o777 == backup.stat().st_mode & 0o777 == 0o640
    assert set(tmp_path.iterdir()) == {real, link, backup}


def test_what_the_user_wrote_after_setup_survives_removal(tmp_path):
    path = tmp_path / "settings.json"
    ZED.registration(path, ENTRY).apply()
    path.write_text(path.read_text().replace('"agyproxy"', '"mine": {}, // mine\n"agyproxy"'))
    ZED.removal(path).apply()
    assert meaning(path.read_text(), ZED) == {"agent_servers": {"mine": {}}}
    assert "// mine" in path.read_text()


def test_a_file_that_changes_while_the_user_decides_is_not_overwritten(tmp_path):
    path = tmp_path / "settings.json"
    change = ZED.registration(path, ENTRY)
    path.write_text('{"saved": true}')
    with pytest.raises(UserError, match="changed by someone else"):
        change.apply()
    assert path.read_text() == '{"saved": true}'


def test_an_update_keeps_the_users_keys_and_flags():
    mine = {"args": ["--without", "text"], "env": {"A": "b"}, "default_mode": "auto_edit"}
    text = json.dumps({"agent_servers": {"agyproxy": {"command": "/old/agyproxy", **mine}}})
    local = ZED.format.register(text, ENTRY)
    entry = json.loads(local)["agent_servers"]["agyproxy"]
    assert entry == {"type": "custom", "command": ENTRY.launcher[0], **mine}
    remote = ZED.format.register(local, Entry(ENTRY.launcher, "wss://box/acp"))
    assert ZED.format.registered(remote)[1:] == ["connect", "wss://box/acp"]
    assert ZED.format.registered(ZED.format.register(remote, ENTRY))[1:] == []


def test_an_old_style_acpx_entry_is_converted_since_acpx_refuses_a_mixture():
    text = json.dumps({"agents": {"agyproxy": {"command": "agyproxy -m x"}}})
    registered = json.loads(WRITTEN["acpx"].format.register(text, ENTRY))
    assert registered == {"agents": {"agyproxy": {"argv": [*ENTRY.launcher, "-m", "x"]}}}


def test_the_last_of_duplicate_keys_is_the_one_edited():
    text = ZED.format.register('{"agent_servers": {"a": 1}, "agent_servers": {}}', ENTRY)
    assert list(json.loads(text)["agent_servers"]) == ["agyproxy"]


@pytest.mark.parametrize(
    ("before", "registered", "removed"),
    [([], [], []), (["a"], ["a", "agyproxy"], ["a"]), (["agyproxy"],) * 3],
)
def test_openclaws_list_of_allowed_agents_never_gains_or_loses_force(before, registered, removed):
    openclaw = WRITTEN["openclaw"].format
    text = openclaw.register(json.dumps({"acp": {"allowedAgents": before}}), ENTRY)
    assert json.loads(text)["acp"]["allowedAgents"] == registered
    assert json.loads(openclaw.unregister(text))["acp"]["allowedAgents"] == removed


def test_a_key_with_countless_duplicates_is_refused_and_a_few_are_removed():
    assert Document("{" + '"a":1,' * 10 + "}").delete(["a"]).text == "{}"
    with pytest.raises(jsonc.ParseError, match='"a" appears more than 10 times'):
        Document("{" + '"a":1,' * 5000 + "}").delete(["a"])
