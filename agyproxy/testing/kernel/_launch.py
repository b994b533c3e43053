"""The ways in which a launch goes wrong."""

import os
from collections.abc import Mapping, Sequence

NO_HARNESS = (
    "Could not find default localharness binary. Please specify binary_path explicitly, set the "
    "ANTIGRAVITY_HARNESS_PATH environment variable, or ensure it is in your PATH. Note: If you are "
    "running from the root of the repository, the local source tree might shadow your "
    "pip-installed package and prevent resource discovery."
)

# The exit status, and the message on stderr.
START_FAILURES = {
    "avx": (
        -4,
        "FATAL ERROR: This binary was compiled with avx enabled, but this feature is not "
        "available on this processor (go/sigill-fail-fast).",
    ),
    "group": (-6, "F0904 12:03:12.535072 1 init_google.cc:99] Check failed: LookupGIDByGroupName"),
    "ipv6": (
        -6,
        "F0904 12:03:12.535072 1 init_google.cc:99] Check failed: loopback6_ok || !loopback4_ok "
        "This machine does not have an IPv6 loopback (::1) interface.",
    ),
    "flag": (1, "FATAL Flags parsing error: Unknown command line flag 'uid'"),
}


def start_failure(wanted: str | None, platform: str | None, argv: Sequence[str]) -> str | None:
    if wanted and not (wanted == "ipv6" and "--enforce_kernel_ipv6_support=false" in argv):
        return wanted
    # Linux needs `--uid=`, and the other systems refuse it.
    if platform is None or ("--uid=" in argv) == (platform == "linux"):
        return None
    return "group" if platform == "linux" else "flag"


def has_harness(argv: Sequence[str], env: Mapping[str, str]) -> bool:
    """A symbolic link to the program is not followed."""
    if path := env.get("ANTIGRAVITY_HARNESS_PATH"):
        return os.path.isfile(path)
    beside = os.path.join(os.path.dirname(argv[0]), "localharness_external")
    return os.path.isfile(beside) or os.path.isfile(f"{beside}.exe")
