"""A network between nodes that can be cut: each node advertises a relay in front of its peer port."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from .peer_port import HELLO_BYTES, sender_of
from .ports import free_port

HELD_POLL_S = 0.02


@dataclass
class Recording:
    """One connection to `node`."""

    node: object
    there: bytearray = field(default_factory=bytearray)
    back: bytearray = field(default_factory=bytearray)


class Network:
    """A cut link is silent, as a real one is, and delivers what it held when it is mended."""

    def __init__(self):
        self.is_recording = False
        self.recordings = []
        self._ids = {}
        self._cuts = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = []

    def attach(self, node):
        """Before the node starts."""
        port = free_port()
        node.flags += ["--peer-advertise", f"127.0.0.1:{port}"]
        listen = asyncio.start_server(
            lambda *ends: self._serve(node, *ends), "127.0.0.1", port, limit=1 << 20
        )
        self._servers.append(asyncio.run_coroutine_threadsafe(listen, self._loop).result())

    def learn_ids(self, node):
        self._ids = {entry["id"]: entry["name"] for entry in node.status()["nodes"]}

    def cut(self, senders, receivers):
        """Stops the bytes that flow in this one direction, of calls and of replies."""
        self._cuts |= {(sender.name, receiver.name) for sender in senders for receiver in receivers}

    def split(self, some, others):
        self.cut(some, others)
        self.cut(others, some)

    def mend(self):
        self._cuts = set()

    def recorded_bytes(self):
        return b"".join(bytes(way) for it in list(self.recordings) for way in (it.there, it.back))

    async def _pump(self, reader, writer, link, data, recording):
        """`link` is asked each time: a connection may be older than what is known of its caller."""
        with suppress(OSError):
            while True:
                while link() in self._cuts:
                    await asyncio.sleep(HELD_POLL_S)
                if self.is_recording:
                    recording += data
                writer.write(data)
                await writer.drain()
                if not (data := await reader.read(1 << 20)):
                    break
        writer.close()

    async def _serve(self, node, from_caller, to_caller):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            hello = await from_caller.readexactly(HELLO_BYTES)
            caller, seen = sender_of(hello), Recording(node)
            from_node, to_node = await asyncio.open_connection("127.0.0.1", node.peer_port, limit=1 << 20)
            self.recordings.append(seen)
            await asyncio.gather(
                self._pump(
                    from_caller, to_node, lambda: (self._ids.get(caller), node.name), hello, seen.there
                ),
                self._pump(from_node, to_caller, lambda: (node.name, self._ids.get(caller)), b"", seen.back),
            )
        to_caller.close()

    async def _shut_down(self):
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
