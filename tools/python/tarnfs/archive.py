"""Reads the tar of a batch as it arrives. The module tarfile cannot await, and is several times slower."""

from collections.abc import AsyncIterator
from http.client import IncompleteRead
from typing import Any

BLOCK_BYTES = 512
READ_BYTES = 1 << 20
_SIZE, _TYPE = slice(124, 135), 156


class Archive:
    """After each `next_entry`, the caller takes that entry's bytes with `read` or `pieces`."""

    def __init__(self, body: Any) -> None:
        self._body = body
        self._buffer = b""
        self._position = self._padding = 0

    async def next_entry(self) -> tuple[int, str | None]:
        """Returns the entry's size, and S3's code if it stands for an error."""
        records: dict[bytes, bytes] = {}
        while True:
            header = (await self.read(self._padding + BLOCK_BYTES))[self._padding :]
            size = int(records.get(b"size", 0)) or int(header[_SIZE], 8)
            self._padding = -size % BLOCK_BYTES
            if header[_TYPE] != ord("x"):
                return size, records.get(b"TARN.code", b"").decode() or None
            records = _pax_records(await self.read(size))

    async def read(self, size: int) -> bytes:
        start = self._position
        if start + size > len(self._buffer):
            return b"".join([piece async for piece in self.pieces(size)])
        self._position += size
        return self._buffer[start : self._position]

    async def pieces(self, size: int) -> AsyncIterator[bytes]:
        while size > 0:
            if self._position == len(self._buffer):
                self._buffer, self._position = await self._body.read(READ_BYTES), 0
                if not self._buffer:
                    raise IncompleteRead(b"", size)
            piece = self._buffer[self._position : self._position + size]
            self._position += len(piece)
            size -= len(piece)
            yield piece

    async def finish(self) -> None:
        """Reads the end, so that the connection can be used again."""
        await self._body.read()


def _pax_records(text: bytes) -> dict[bytes, bytes]:
    records = {}
    while text:
        length, _, rest = text.partition(b" ")
        name, _, value = rest[: int(length) - len(length) - 2].partition(b"=")
        records[name], text = value, text[int(length) :]
    return records
