import contextlib
from pathlib import Path

from agyproxy import Launch, RpcError
from agyproxy.testing import Kernel, Scenario, Simulation, transcript


def linked_install(folder: Path) -> Launch:
    real, link = folder / "opt/agy_acp_server.par", folder / "agy_acp_server.par"
    real.parent.mkdir()
    real.touch()
    real.with_name("localharness_external").touch()
    with contextlib.suppress(OSError):  # Windows allows links only in developer mode.
        link.symlink_to(real)
    return Launch((str(link if link.exists() else real), "--uid="))


async def play(editor: Simulation) -> list[str]:
    handshake = await editor.request("initialize", {"protocolVersion": 2})
    with contextlib.suppress(RpcError):
        await editor.new_session()
    version = f"handshake: claims protocol version {handshake['protocolVersion']}"
    return [version, *transcript(editor.received, editor.sent)]


scenario = Scenario(
    "Started through a link, the kernel can't find its harness. It also claims any version.",
    play,
    kernel=lambda folder: Kernel(check_harness=True),
    launch=linked_install,
    start=False,
)
