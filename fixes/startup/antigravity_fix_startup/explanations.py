"""Known failures, each with its cause and its remedy."""

import signal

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
_NO_AVX = (
    "Antigravity needs a processor with AVX, which this one lacks. In a virtual machine, pass the "
    "host's processor through; or run the agent elsewhere with `agyproxy serve`."
)
_BY_LAST_WORDS = {
    "compiled with avx enabled": _NO_AVX,
    "LookupGIDByGroupName": "On Linux, Antigravity must be started with `--uid=`.",
    "Unknown command line flag 'uid'": "Antigravity takes `--uid=` on Linux only. Remove it.",
}


def of_exit(exit: Exit, is_kernel: bool) -> str | None:
    log = "\n".join(exit.log)
    for words, explanation in _BY_LAST_WORDS.items():
        if words in log:
            return explanation
    if is_kernel and exit.status == -signal.SIGILL:
        return _NO_AVX
    return NO_CERTIFICATES if is_kernel and _blames_certificate(log) else None


def lacks_certificates(failure: Failure) -> bool:
    """With no CA file, the kernel's own relay to the model answers 502."""
    if _blames_certificate(failure.text):
        return True
    import ssl

    paths = ssl.get_default_verify_paths()
    return failure.code == 502 and not (paths.cafile or paths.capath)


def _blames_certificate(text: str) -> bool:
    signs = ("certificate verify failed", "certificate_verify_failed", "x509: ")
    return any(sign in text.lower() for sign in signs)
