import os
import subprocess
import sys

import pytest

from agyproxy.antigravity.versions import version_key
from agyproxy.bus import parse_bool
from agyproxy.paths import writing_whole


def test_a_file_is_written_whole_or_not_at_all(tmp_path):
    path = tmp_path / "file"
    with writing_whole(path) as file:
        file.write(b"first")
        assert not path.exists()
    with pytest.raises(KeyError), writing_whole(path) as file:  # noqa: PT012
        file.write(b"half")
        raise KeyError
    with writing_whole(path, replace=False) as file:
        file.write(b"late")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"first")
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600


def test_booleans():
    assert all(map(parse_bool, ["1", "True", "YES", " on"]))
    assert not any(map(parse_bool, ["0", "false", "No", "off"]))
    assert parse_bool("maybe", default=True)
    with pytest.raises(ValueError, match="expected true or false, not 'maybe'"):
        parse_bool("maybe")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("v_1.10.2_9f3a", (1, 10, 2)),
        ("agy x86_64 1.5.13 (build 7)", (1, 5, 13)),
        ("1.5.2-rc1", (1, 5, 2)),
        ("agy_acp_server_20260818_01_RC01", ()),
        (None, ()),
    ],
)
def test_versions(text, key):
    assert version_key(text) == key


def test_no_command_for_real_use_imports_test_code():
    commands = ", ".join(f"agyproxy.cli.{name}" for name in ("ask", "connect", "doctor", "serve"))
    script = f"import sys, agyproxy.recording, {commands}; sys.exit('trio.testing' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
