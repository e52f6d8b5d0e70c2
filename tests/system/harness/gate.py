"""A proxy before a node, at which a test can count, refuse or stop each request of a client."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .endpoint import Endpoint
from .ports import free_port

DROP = "drop"
DENIED = (403, "AccessDenied")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        gate = self.server.gate
        size = int(self.headers.get("content-length", 0))
        body = self.rfile.read(size)
        with gate.lock:
            verdict = gate.judge(self) if len(body) == size else DROP
            if verdict == DROP:
                self.close_connection = True
            elif verdict:
                text = f"<Error><Code>{verdict[1]}</Code><Message>refused</Message></Error>".encode()
                self.answer(verdict[0], {"Content-Length": len(text)}, text)
            else:
                self.pass_on(gate.upstream, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def pass_on(self, upstream, body):
        # The signature covers the Host header, which stays the gate's.
        upstream.request(self.command, self.path, body or None, dict(self.headers))
        reply = upstream.getresponse()
        content, headers = reply.read(), dict(reply.headers)
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = len(content)
        self.answer(reply.status, headers, content)

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class Gate(Endpoint):
    """Requests pass one at a time. `judge(request)` returns None, DROP, or a status and an error's code."""

    def __init__(self, node):
        super().__init__(free_port())
        self.judge, self.lock = lambda _: None, threading.Lock()
        self.upstream = HTTPConnection("127.0.0.1", node.port)
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.gate = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.upstream.close()


def deletes(request):
    return request.command == "DELETE" or "?delete" in request.path
