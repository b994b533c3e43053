"""Known failures, each with its cause and its remedy."""

import re
import signal
import sys

from agyproxy import Exit
from agyproxy.antigravity import Failure

NO_HARNESS = (
    "Antigravity can't find its harness, localharness_external. That file belongs beside "
    "agy_acp_server, from the same archive: run `agyproxy kernel install`, or set "
    "ANTIGRAVITY_HARNESS_PATH."
)
NO_CERTIFICATES = (
    "Antigravity can't verify Google's certificate. Set SSL_CERT_FILE to your system's CA file, "
    "such as /etc/ssl/certs/ca-certificates.crt, in the editor's settings for this agent."
)
NO_IPV6 = (
    "Antigravity needs the IPv6 loopback address, ::1. Turn IPv6 on, or start it with "
    "`--enforce_kernel_ipv6_support=false`."
)
_ELSEWHERE = "run the agent elsewhere with `agyproxy serve`."
_LACKING = (
    "Antigravity needs a processor with {}, which this one lacks. In a virtual machine, pass the "
    f"host's processor through; or {_ELSEWHERE}"
)
_BY_LOG_LINE = {
    "LookupGIDByGroupName": "On Linux, Antigravity must be started with `--uid=`.",
    "Unknown command line flag 'uid'": "Antigravity takes `--uid=` on Linux only. Remove it.",
    "Compile-time page size does not match": (
        "Antigravity was built for another memory page size than this system's. Boot a Linux "
        f"kernel with the size that it names, or {_ELSEWHERE}"
    ),
    "loopback6_ok": NO_IPV6,
    "AF_INET6": NO_IPV6,
}


def of_start(line: str) -> str | None:
    """What a line that was logged before the handshake means, if the agent then dies."""
    if found := re.search(r"compiled with ([\w.+-]+) enabled", line):
        return _LACKING.format(found[1].upper())
    return next((meaning for words, meaning in _BY_LOG_LINE.items() if words in line), None)


def of_exit(exit: Exit) -> str | None:
    if exit.status == -signal.SIGILL:
        return _LACKING.format("an instruction that it doesn't name (on x86-64, often AVX)")
    return NO_CERTIFICATES if any(map(blames_certificate, exit.log)) else None


def lacks_certificates(failure: Failure, logged: bool) -> bool:
    """With no CA file, the kernel's own relay to the model answers 502, and only logs why."""
    if blames_certificate(failure.text):
        return True
    if failure.code != 502:
        return False
    import ssl

    paths = ssl.get_default_verify_paths()
    # Windows has its certificates in a store, and so has no such file either way.
    return logged or not (paths.cafile or paths.capath or sys.platform == "win32")


def blames_certificate(text: str) -> bool:
    return (
        "CERTIFICATE_VERIFY_FAILED" in text
        or "certificate verify failed" in text
        or "x509: " in text
    )
