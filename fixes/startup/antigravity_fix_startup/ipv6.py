"""On Linux without IPv6, as in many containers, the kernel aborts in a check of its own."""

import socket
import sys

import attrs

from agyproxy import Launch

_FLAG = "--enforce_kernel_ipv6_support"


def is_missing() -> bool:
    if sys.platform == "linux":
        try:
            with socket.socket(socket.AF_INET6) as probe:
                probe.bind(("::1", 0))
        except OSError:
            return True
    return False


def is_decided(launch: Launch) -> bool:
    return any(argument.startswith(_FLAG) for argument in launch.argv)


def unchecked(launch: Launch) -> Launch:
    """Only for a kernel that needs it: a build that doesn't know the flag would refuse to start."""
    return attrs.evolve(launch, argv=(*launch.argv, f"{_FLAG}=false"))
