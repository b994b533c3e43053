"""Zed on a virtual screen, worked by its keyboard."""

import contextlib
import json
import subprocess
import time

from tests.editors.desk import PROGRAMS, running, until

SETTINGS = {
    "telemetry": {"diagnostics": False, "metrics": False},
    "auto_update": False,
    "session": {"trust_all_worktrees": True},
    "theme": "One Light",
    "agent": {"default_width": 640},
}
KEYS = {
    "f9": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "agyproxy"}}}],
    "f8": "agent::AllowOnce",
    "f7": "agent::OpenHistory",
}


class Zed:
    def __init__(self, desk, env):
        self.desk, self.env = desk, env

    def x(self, *arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True).stdout

    def press(self, key, until_then=None):
        """Zed drops a key while it is busy, and nothing tells when it isn't."""

        def worked():
            self.x("key", key)
            time.sleep(2)
            return until_then is None or until_then()

        until(worked)

    def say(self, text):
        count = len(self.desk.asked("session/prompt"))
        self.x("type", "--delay", 30, text)
        self.press("Return", lambda: len(self.desk.asked("session/prompt")) > count)

    def allow(self):
        count = len(self.desk.frames("received"))
        self.press("F8", lambda: len(self.desk.frames("received")) > count)

    def photograph(self, name):
        time.sleep(1.5)
        path = self.desk.screenshots / f"zed-{name}.png"
        subprocess.run(["import", "-window", "root", path], env=self.env, check=True)

    @contextlib.contextmanager
    def started(self):
        editor = PROGRAMS / "zed/lib/zed/zed-editor"
        with running(editor, self.desk.project, env=self.env, stdout=subprocess.DEVNULL):
            [window, *_] = until(
                lambda: self.x("search", "--onlyvisible", "--name", "calc")
            ).split()
            self.x("windowsize", window, "100%", "100%", "windowmove", window, 0, 0)
            try:
                yield
            finally:
                self.photograph("last")

    def new_thread(self):
        count = len(self.desk.asked("initialize"))
        with self.desk.expecting("result", "sessionId"):
            self.press("F9", lambda: len(self.desk.asked("initialize")) > count)
        time.sleep(2)


@contextlib.contextmanager
def installed(desk, *options):
    desk.write(".config/zed/settings.json", json.dumps(SETTINGS))
    desk.write(".config/zed/keymap.json", json.dumps([{"bindings": KEYS}]))
    desk.set_up("zed", *options)
    screen = ["Xvfb", "-displayfd", "1", "-screen", "0", "1000x1000x24", "-nolisten", "tcp"]
    with running(*screen, stdout=subprocess.PIPE, text=True) as server:
        env = desk.env | {
            "DISPLAY": f":{server.stdout.readline().strip()}",
            "ZED_ALLOW_ROOT": "true",
            "ZED_ALLOW_EMULATED_GPU": "1",
            "XKB_CONFIG_ROOT": "/usr/share/X11/xkb",
            "VK_ICD_FILENAMES": str(next((PROGRAMS / "zed").glob("share/vulkan/*/lvp_icd*.json"))),
        }
        with running("openbox", env=env):
            yield Zed(desk, env)
