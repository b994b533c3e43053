"""A package index on loopback that serves a folder of wheels, and records what it is asked."""

import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import canonicalize_name


class Index(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.asked = folder, []
        url = f"http://127.0.0.1:{self.server_port}/simple"
        #: Makes this the only index of pip and uv.
        self.environ = {
            "PIP_INDEX_URL": url,
            "PIP_CONFIG_FILE": os.devnull,
            "UV_DEFAULT_INDEX": url,
            "UV_NO_CONFIG": "1",
        }

    @classmethod
    @contextlib.contextmanager
    def serving(cls, folder):
        folder.mkdir()
        with cls(folder) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()

    def asked_for_ours(self):
        return [name for name in self.asked if name.startswith(("agyproxy", "antigravity-fix-"))]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.strip("/").rpartition("/")[2]
        if name.endswith(".whl"):
            body, kind = (index.folder / name).read_bytes(), "application/zip"
        else:
            index.asked.append(name)
            files = [path.name for path in index.folder.glob("*.whl")]
            files = [file for file in files if canonicalize_name(file.split("-")[0]) == name]
            body = "".join(f'<a href="/{file}">{file}</a>' for file in files).encode()
            kind = "text/html"
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
