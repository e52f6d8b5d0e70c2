"""An HTTP server before a node or etcd, at which a test can watch, change or lose each request."""

import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .endpoint import Endpoint
from .ports import free_port


class _Request(BaseHTTPRequestHandler):
    # It keeps connections, as etcd does. libcurl sends a request again by itself if a kept one breaks.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("content-length", 0))
        self.body = self.rfile.read(size)
        reply = self.server.proxy.serve(self) if len(self.body) == size else None
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        if headers.pop("Transfer-Encoding", None) or "Content-Length" not in headers:
            headers["Content-Length"] = len(body)
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Clients are killed on purpose."""


def refusal(status, code, message="refused"):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


class Proxy(Endpoint):
    """`upstream` is a host and port. A subclass overrides `serve`."""

    def __init__(self, upstream=None):
        super().__init__(free_port())
        self.upstream = upstream
        self._server = _Server(("127.0.0.1", self.port), _Request)
        self._server.proxy = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def serve(self, request):
        """Returns a status, headers and a body, or None to close the connection unanswered."""
        # A signature covers the Host header, which therefore stays the proxy's.
        with closing(HTTPConnection(self.upstream)) as connection:
            connection.request(request.command, request.path, request.body or None, dict(request.headers))
            reply = connection.getresponse()
            return reply.status, dict(reply.headers), reply.read()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
