"""Stands for the stores that know no checksum but MD5: a proxy before a node."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .endpoint import Endpoint
from .ports import free_port

PASSED_ON = ("content-md5", "content-type", "range", "if-match", "if-none-match", "x-amz-meta-")
REFUSAL = b"<Error><Code>InvalidArgument</Code><Message>unknown checksum</Message></Error>"


def _damaged(body):
    return body[:-1] + bytes([body[-1] ^ 1])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        names = {name.lower() for name in self.headers}
        if store.refuses_checksums and any(
            name.startswith("x-amz-checksum-") for name in names - {"x-amz-checksum-mode"}
        ):
            self.answer(400, {"Content-Length": len(REFUSAL)}, REFUSAL)
            return
        is_damaged = store.damages and store.damages in self.path.partition("?")[0]
        headers = {name: self.headers[name] for name in names if name.startswith(PASSED_ON)}
        sent = _damaged(body) if is_damaged and self.command == "PUT" else body
        reply = store.node.request(self.command, self.path, headers, sent)
        kept = {name: value for name, value in reply.headers.items() if "checksum" not in name.lower()}
        if kept.pop("Transfer-Encoding", None):
            kept["Content-Length"] = len(reply.body)
        is_content = self.command == "GET" and "ETag" in reply.headers
        self.answer(reply.status, kept, _damaged(reply.body) if is_damaged and is_content else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class PlainStore(Endpoint):
    """It ignores or refuses checksum headers. It flips a bit in the objects whose path has `damages`."""

    def __init__(self, node, refuses_checksums):
        super().__init__(free_port())
        self.node, self.refuses_checksums, self.damages = node, refuses_checksums, None
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        self._server.store, self._server.request_queue_size = self, 64
        self._server.server_bind()
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
