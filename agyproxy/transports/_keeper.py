"""The agent's parent. It ends the agent's whole tree, even after agyproxy was killed outright.

Run as a script with the number of a socket and the agent's command line. It writes a line on the
socket when the agent has started (`pid N` or `errno N`), and one with the agent's exit status
when the tree is gone. The end of the socket's input means "stop".

It is on the path of every start, so it imports as little as it can.
"""

import os
import select
import sys
import time

assert sys.platform != "win32"

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    # `signal` adds only enums to this, and importing them would take a third of our start.
    import _signal as signal

SECONDS_TO_TERMINATE = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def main(control: int, kept: list[int], argv: list[str]) -> None:
    for descriptor in (control, *kept):
        os.set_inheritable(descriptor, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    adopt_orphans()
    try:
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        agent = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=restored)
    except OSError as error:
        report(control, f"errno {error.errno}")
        return
    report(control, f"pid {agent}")
    os.closerange(0, 3)

    statuses: dict[int, int] = {}
    while agent not in statuses:
        ready, _, _ = select.select([control, woken], [], [])
        if control in ready or set(os.read(woken, 256)) != {signal.SIGCHLD}:
            break
        reap(agent, statuses)
    end_tree(agent, statuses)
    report(control, str(statuses.get(agent, -signal.SIGKILL)))


def adopt_orphans() -> None:
    """Keep hold of descendants that leave their parent, as a daemon does."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_tree(agent: int, statuses: dict[int, int]) -> None:
    tree = descendants()
    send(signal.SIGTERM, [-agent, *tree])
    started = time.monotonic()
    while True:
        has_children = reap(agent, statuses)
        tree = [pid for pid in tree if send(0, [pid])]
        waited = time.monotonic() - started
        if not (has_children or tree or send(0, [-agent])) or waited > 3 * SECONDS_TO_TERMINATE:
            return
        if waited > SECONDS_TO_TERMINATE:
            send(signal.SIGKILL, [-agent, *tree, *descendants()])
        time.sleep(0.005)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents():
        children.setdefault(parent, []).append(pid)
    found = children.get(os.getpid(), [])
    for pid in found:
        found += children.get(pid, [])
    return found


def parents() -> list[tuple[int, int]]:
    """Each process and its parent."""
    if sys.platform != "linux":
        import subprocess

        table = subprocess.run(["/bin/ps", "-axo", "pid=,ppid="], capture_output=True).stdout
        return [(int(row.split()[0]), int(row.split()[1])) for row in table.splitlines()]
    pairs = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                pairs.append((int(name), int(file.read().rpartition(b")")[2].split()[1])))
        except (OSError, IndexError):
            continue
    return pairs


def reap(agent: int, statuses: dict[int, int]) -> bool:
    """Collect the children that have ended. Returns whether any are left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not pid:
            return True
        if pid == agent:
            statuses[pid] = os.waitstatus_to_exitcode(status)


def send(number: int, pids: list[int]) -> bool:
    """Signal processes, or groups by their negated id. Returns whether any was there."""
    reached = False
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue
        reached = True
    return reached


def report(control: int, line: str) -> None:
    try:
        os.write(control, f"{line}\n".encode())
    except OSError:
        return  # agyproxy is gone, which is what this process is for.


if __name__ == "__main__":
    control, *kept = map(int, sys.argv[1].split(","))
    main(control, kept, sys.argv[2:])
