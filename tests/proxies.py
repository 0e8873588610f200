"""The proxies that stand between a backend and other people's servers. All of them stay on loopback."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


def self_signed(folder, name):
    """Return a certificate file for this name and 127.0.0.1, and a server's context that presents it."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = ["req", "-x509", "-nodes", "-newkey", "rsa:2048", "-keyout", key, "-out", certificate]
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"]
    subprocess.run(["openssl", *request, *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


class _Proxy(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {
            name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers
        }
        if not self.path.startswith(f"{self.server.sub_path}/"):
            self.send_error(404)
            return
        url = f"http://127.0.0.1:{self.server.target_port}{self.path.removeprefix(self.server.sub_path)}"
        answer = httpx.request(self.command, url, content=body, headers=headers, timeout=120, trust_env=False)
        self.send_response(answer.status_code)
        self.send_header("Content-Length", str(len(answer.content)))
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_pump, args=(target, self.connection), daemon=True).start()
            _pump(self.connection, target)

    def log_message(self, *_):
        pass


def _pump(source, sink):
    with suppress(OSError):
        while chunk := source.recv(65536):
            sink.sendall(chunk)


@contextmanager
def proxy_to(target_port, *, sub_path="", tls=None):
    """Pass requests below `sub_path`, and tunnels to whatever host, on to one port of loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Proxy) as server:
        server.target_port, server.sub_path, server.tunnels = target_port, sub_path, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
