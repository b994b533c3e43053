import os

import pytest

from agyproxy.antigravity.other_adapters import translate_arguments, translate_environment
from agyproxy.errors import UserError

PROGRAM = os.path.abspath("/opt/kernel")


@pytest.mark.parametrize(
    ("theirs", "value", "ours", "translated"),
    [
        ("REFINED_AGY_ACP_BIN", f" {PROGRAM} ", "AGYPROXY_BINARY_PATH", PROGRAM),
        ("PASEO_AGY_ACP_OFFICIAL_BIN", PROGRAM, "AGYPROXY_BINARY_PATH", PROGRAM),
        ("AGY_PATH", PROGRAM, "AGYPROXY_AGY_PATH", PROGRAM),
        ("REFINED_AGY_OFFICIAL_ACP_VERSION", "1.3.0", "AGYPROXY_KERNEL_VERSION", "1.3.0"),
        ("REFINED_AGY_VERSION", "1.2.1", "AGYPROXY_KERNEL_VERSION", "1.2.1"),
        ("REFINED_AGY_RECYCLE_TIMEOUT_MS", "90500", "AGYPROXY_RECOVERY_START_TIMEOUT", "90.5"),
        ("REFINED_AGY_TRACE", "1", "AGYPROXY_TRACE", "1"),
        ("REFINED_AGY_DATA_DIR", "/data", "AGYPROXY_HOME", "/data"),
    ],
)
def test_their_variable_sets_ours_unless_ours_is_set(theirs, value, ours, translated):
    assert translate_environment({theirs: value}) == {theirs: value, ours: translated}
    assert translate_environment({theirs: value, ours: "mine"})[ours] == "mine"


@pytest.mark.parametrize(
    "environ",
    [
        {"REFINED_AGY_TRACE": "0"},
        {"REFINED_AGY_ACP_BIN": ""},
        {"REFINED_AGY_ACP_BIN": "/usr/bin/agyproxy"},
        {"AGY_ACP_BIN": "/usr/bin/agyproxy"},
        {"AGY_PATH": "bin/agy"},
        {"PASEO_AGY_ACP_OFFICIAL_BIN": "/h/.local/opt/paseo-agy-acp-kernel-compat/active"},
    ],
)
def test_what_must_not_carry_over(environ):
    assert translate_environment(environ) == environ


def test_a_bad_value_is_reported_under_their_name():
    with pytest.raises(UserError, match="REFINED_AGY_RECYCLE_TIMEOUT_MS must be a whole number"):
        translate_environment({"REFINED_AGY_RECYCLE_TIMEOUT_MS": "soon"})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (["--uid="], []),
        (["--no-skip-permissions", "-m", "x"], ["-m", "x"]),
        (["--login", "--uid="], ["login"]),
        (["--uid=", "--", "agy", "--login", "--uid="], ["--", "agy", "--login", "--uid="]),
    ],
)
def test_their_arguments(theirs, ours):
    assert translate_arguments(theirs) == ours
