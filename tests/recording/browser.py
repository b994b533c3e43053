"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import contextlib
import itertools
import json
import os
import subprocess

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-smooth-scrolling "
    "--window-size=1280,900 --remote-debugging-pipe"
)


class Browser:
    def __init__(self, process):
        self._process = process
        self._ids = itertools.count(1)
        self._buffer = b""
        self._session = {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        id = next(self._ids)
        message = {"id": id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._next()).get("id") != id:
            pass
        return answer["result"]

    def _next(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read(2**20)
            assert data, "Chromium has ended"
            self._buffer += data
        message, self._buffer = self._buffer.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._next()
        # The load event of the first, blank page may come late.
        while not self.run("location.protocol == 'file:' && document.readyState == 'complete'"):
            self._next()

    def run(self, code):
        answer = self.call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def click(self, selector, text):
        found = f"[...document.querySelectorAll({selector!r})]"
        self.run(f"{found}.find(e => e.textContent.includes({text!r})).click()")
        self.settle()

    def settle(self):
        self.run("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def press(self, key):
        codes = {
            "Enter": 13,
            "Tab": 9,
            "Escape": 27,
            "PageUp": 33,
            "PageDown": 34,
            "End": 35,
            "Home": 36,
        }
        text = {"text": {"Enter": "\r"}.get(key, key)} if len(key) == 1 or key == "Enter" else {}
        code = {"key": key, "windowsVirtualKeyCode": codes.get(key, 0)}
        self.call("Input.dispatchKeyEvent", type="keyDown", **code, **text)
        self.call("Input.dispatchKeyEvent", type="keyUp", **code)
        self.settle()

    def back(self):
        self.run("new Promise(done => { onhashchange = () => done(); history.back(); })")

    def resize(self, width, height=900, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def in_view(self, selector):
        """The texts of the matches that are at least partly on screen."""
        return self.run(f"""[...document.querySelectorAll({selector!r})].filter(e => {{
            const box = e.getBoundingClientRect(), pane = e.closest("main").getBoundingClientRect();
            return box.width && box.right <= pane.right && box.bottom > pane.top + 2
                && box.top < pane.bottom;
        }}).map(e => e.textContent)""")

    def enter(self, id, value):
        field = f"document.getElementById({id!r})"
        self.run(f"{field}.value = {json.dumps(value)}")
        self.run(f"{field}.dispatchEvent(new Event('input', {{bubbles: true}}))")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def chromium(program, profile):
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads the protocol from descriptor 3 and writes it to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
