"""The HTTP server: GET and HEAD, and nothing else."""

from __future__ import annotations

import contextlib
import gzip
import socket
import socketserver
import traceback
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

from gpumatrix.errors import UsageError
from gpumatrix.web.access import Access
from gpumatrix.web.app import Response, WebApp

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
    "Vary": "Accept-Encoding",
}


# Not http.server's own server, which looks its address up in DNS before it starts.
class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, app: WebApp, access: Access, host: str, port: int) -> None:
        self.app = app
        self.access = access
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            hint = "choose another --host or --port; --port 0 takes any free port"
            raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}", hint) from None

    @property
    def address(self) -> str:
        """Host and port by which this machine reaches the server."""
        host, port = self.socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def version_string(self) -> str:
        return "gpumatrix"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the reader has moved on
            super().handle()

    def do_GET(self) -> None:
        status, content_type, body, save_as = self._answer()
        headers = {**_HEADERS, "Content-Type": content_type}
        if save_as:
            headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(save_as, '')}"
        if status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="gpumatrix", charset="UTF-8"'
        if len(body) > 4096 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self) -> Response:
        if self.path == "/healthz":
            return Response.plain(HTTPStatus.OK, "ok")
        host, authorization = self.headers.get("Host", ""), self.headers.get("Authorization", "")
        if refusal := self.server.access.refusal(host, authorization):
            return Response.plain(*refusal)
        try:
            return self.server.app.get(self.path)
        except Exception:
            traceback.print_exc()
            return Response.plain(
                HTTPStatus.INTERNAL_SERVER_ERROR, "a bug; see the server's output"
            )
