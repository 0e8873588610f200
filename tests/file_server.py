"""A stand-in for any host that serves images."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit


class _Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        if self.server.login not in (None, self.headers.get("Authorization")):
            self.send_error(401)
        elif target := parse_qs(urlsplit(self.path).query).get("redirect") or self.server.redirects.get(
            self.path
        ):
            self.send_response(303)
            self.send_header("Location", target[0])
            self.end_headers()
        else:
            super().do_GET()

    def do_POST(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.posted)

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """Serves a folder on loopback, and keeps each request's path and Authorization header."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Files, directory=folder))
        self.folder, self.requests, self.redirects = folder, [], {}
        self.login = None  # the Authorization header that it demands
        self.posted = b"{}"  # its answer to any POST
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def publish(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return f"{self.url}/{quote(name)}"
