"""Finding, installing and launching Google's programs, and what fixes need to know of them."""

from agyproxy.antigravity import phrases
from agyproxy.antigravity.channels.cli.reader import Banner, CliReader
from agyproxy.antigravity.channels.cli.stage import CliFix
from agyproxy.antigravity.channels.kernel.reader import KernelReader
from agyproxy.antigravity.channels.kernel.reader_events import (
    CancelEcho,
    EmptyOutput,
    FailureText,
    KernelText,
    Retrying,
)
from agyproxy.antigravity.channels.kernel.reader_stage import KernelFix
from agyproxy.antigravity.failures import Failure
from agyproxy.antigravity.home import conversations_dir, gemini_home
from agyproxy.antigravity.identity import (
    is_antigravity,
    is_cli,
    is_engine,
    is_kernel,
    is_stream_json,
    kernel_version,
)
from agyproxy.antigravity.system_prompt import (
    appended_prompt,
    takes_appended_prompt,
    with_appended_prompt,
)
from agyproxy.antigravity.versions import version_key

__all__ = [
    "Banner",
    "CancelEcho",
    "CliFix",
    "CliReader",
    "EmptyOutput",
    "Failure",
    "FailureText",
    "KernelFix",
    "KernelReader",
    "KernelText",
    "Retrying",
    "appended_prompt",
    "conversations_dir",
    "gemini_home",
    "is_antigravity",
    "is_cli",
    "is_engine",
    "is_kernel",
    "is_stream_json",
    "kernel_version",
    "phrases",
    "takes_appended_prompt",
    "version_key",
    "with_appended_prompt",
]
