"""Stands for the stores that know no checksum but MD5: a proxy before a node."""

from .proxy import Proxy, refusal

PASSED_ON = ("content-md5", "content-type", "range", "if-match", "if-none-match", "x-amz-meta-")


def _damaged(body):
    return body[:-1] + bytes([body[-1] ^ 1])


class PlainStore(Proxy):
    """It ignores or refuses checksum headers. It flips a bit in the objects whose path has `damages`."""

    def __init__(self, node, refuses_checksums):
        self.node, self.refuses_checksums, self.damages = node, refuses_checksums, None
        super().__init__()

    def serve(self, request):
        names = {name.lower() for name in request.headers}
        if self.refuses_checksums and any(
            name.startswith("x-amz-checksum-") for name in names - {"x-amz-checksum-mode"}
        ):
            return refusal(400, "InvalidArgument", "unknown checksum")
        is_damaged = self.damages and self.damages in request.path.partition("?")[0]
        headers = {name: request.headers[name] for name in names if name.startswith(PASSED_ON)}
        sent = _damaged(request.body) if is_damaged and request.command == "PUT" else request.body
        reply = self.node.request(request.command, request.path, headers, sent)
        kept = {name: value for name, value in reply.headers.items() if "checksum" not in name.lower()}
        is_content = request.command == "GET" and "ETag" in reply.headers
        return reply.status, kept, _damaged(reply.body) if is_damaged and is_content else reply.body
