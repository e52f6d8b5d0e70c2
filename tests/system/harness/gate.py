"""A proxy before a node, at which a test can count, refuse or stop each request of a client."""

import threading

from .proxy import Proxy, refusal

DROP = "drop"
DENIED = (403, "AccessDenied")


class Gate(Proxy):
    """Requests pass one at a time. `judge(request)` returns None, DROP, or a status and an error's code."""

    def __init__(self, node):
        self.judge, self.lock = lambda _: None, threading.Lock()
        super().__init__(node.address)

    def serve(self, request):
        with self.lock:
            verdict = self.judge(request)
            if verdict == DROP:
                return None
            return refusal(*verdict) if verdict else super().serve(request)


def deletes(request):
    return request.command == "DELETE" or "?delete" in request.path
