"""Finding, installing and launching Google's programs, and what fixes need to know of them."""

from agyproxy.antigravity import phrases
from agyproxy.antigravity.channels.cli.reader import Banner, CliReader
from agyproxy.antigravity.channels.cli.stage import CliFix
from agyproxy.antigravity.home import conversations_dir, gemini_home
from agyproxy.antigravity.identity import (
    KernelFix,
    is_antigravity,
    is_cli,
    is_kernel,
    is_stream_json,
    kernel_version,
)

__all__ = [
    "Banner",
    "CliFix",
    "CliReader",
    "KernelFix",
    "conversations_dir",
    "gemini_home",
    "is_antigravity",
    "is_cli",
    "is_kernel",
    "is_stream_json",
    "kernel_version",
    "phrases",
]
