"""Which build of Google's programs this machine needs, and whether it can run it."""

import platform
import shutil
import sys
from pathlib import Path

from agyproxy.errors import UserError

CPU_INFO = Path("/proc/cpuinfo")

_SYSTEMS = {"linux": "linux", "darwin": "darwin", "win32": "windows"}
_PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "arm64": "arm64", "aarch64": "arm64"}


def target() -> str:
    """This machine as Google's archives name it, such as `linux-x86_64`."""
    system, processor = _SYSTEMS.get(sys.platform), _PROCESSORS.get(platform.machine().lower())
    if not (system and processor):
        raise UserError(
            f"Google has no build for {sys.platform} on {platform.machine()}. Run "
            "`agyproxy serve` on another machine and `agyproxy setup --remote URL` here."
        )
    return f"{system}-{processor}"


def check_kernel_can_run() -> None:
    if not target().startswith("linux"):
        return
    instead = "Use another machine, or try Google's other program: `agyproxy setup --channel cli`."
    if platform.libc_ver()[0] != "glibc":
        raise UserError(f"Google's kernel needs glibc, which this system lacks. {instead}")
    if target() == "linux-x86_64" and CPU_INFO.exists():
        words = CPU_INFO.read_bytes().split()
        if b"flags" in words and b"avx" not in words:
            raise UserError(
                "Google's kernel needs a CPU with AVX. In a virtual machine, set the CPU type to "
                f'"host". {instead}'
            )


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise UserError(
            f"This needs {needed / 1e6:,.0f} MB in {folder}, but only {free / 1e6:,.0f} MB are "
            "free. Make room, or set AGYPROXY_HOME to a folder on another disk."
        )
