"""Finding, installing and launching Google's programs."""

from agyproxy.antigravity.identity import (
    KernelFix,
    is_antigravity,
    is_cli,
    is_kernel,
    is_stream_json,
)

__all__ = ["KernelFix", "is_antigravity", "is_cli", "is_kernel", "is_stream_json"]
