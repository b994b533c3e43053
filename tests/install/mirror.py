"""A loopback server of releases, whose connections break on demand."""

import contextlib
import gzip
import hashlib
import io
import json
import shlex
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agyproxy.antigravity import hardware
from agyproxy.testing import SIMULATED_KERNEL

KERNEL, HARNESS = "agy_acp_server.par", "localharness_external"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def kernel_archive(version, script=None):
    script = script or f"#!/bin/sh\necho {version}\n"
    return zipped({KERNEL: script, HARNESS: "#!/bin/sh\n" + "# filler\n" * 2000})


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        #: (path, first byte asked for) of each request.
        self.requests = []
        #: How many bytes each of the next archive responses delivers before it breaks.
        self.cuts = []
        self.ranges = True
        self.compress = False

    @classmethod
    @contextlib.contextmanager
    def serving(cls):
        with cls() as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()

    def publish(self, version, archive=None, sha256=...):
        archive = archive or kernel_archive(version)
        name = f"agy-acp-server-{version}-{hardware.target()}.zip"
        build = {"archive": f"{self.url}/origin/{name}", "cmd": f"./{KERNEL}"}
        if sha256:
            build["sha256"] = hashlib.sha256(archive).hexdigest() if sha256 is ... else sha256
        builds = {hardware.target().replace("arm64", "aarch64"): build}
        agent = {"id": "antigravity-acp", "version": version, "distribution": {"binary": builds}}
        self.files["/registry.json"] = json.dumps({"agents": [{"id": "other"}, agent]}).encode()
        self.files[f"/{name}"] = self.files[f"/origin/{name}"] = archive
        return archive

    def archive_requests(self):
        return [start for path, start in self.requests if path.endswith(".zip")]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        mirror.requests.append((self.path, start))
        if (body := mirror.files.get(self.path)) is None:
            return self.send_error(404)
        if start and mirror.ranges:
            if start >= len(body):
                return self.send_error(416)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            body = body[start:]
        else:
            self.send_response(200)
        if mirror.compress:
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        cut = mirror.cuts.pop(0) if mirror.cuts and self.path.endswith(".zip") else None
        self.wfile.write(body[:cut])
        return None

    def log_message(self, *arguments):
        pass


def simulated_kernel_archive(version, *flags):
    """A release whose kernel is the simulated one, as strict about its launch as the real one."""
    command = shlex.join([*SIMULATED_KERNEL, "--platform", sys.platform, "--check-harness", *flags])
    return kernel_archive(version, f'#!/bin/sh\nexec {command} --argv0 "$0" "$@"\n')
