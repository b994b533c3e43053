"""Finding, installing and launching Google's programs."""

from agyproxy.antigravity.identity import KernelFix, is_cli, is_kernel

__all__ = ["KernelFix", "is_cli", "is_kernel"]
