"""The samples of a prefix or a pack, read ahead in batches, in any order. It needs no torch."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

from fsspec.asyn import sync

from . import batches
from .filesystem import TarnFileSystem
from .index import Index, split_name

GROUP_FILES_MAX = batches.ITEMS_MAX
GROUP_BYTES_MAX = 16 << 20


class Sample(NamedTuple):
    key: str
    """An object's key below the prefix, or the path that a pack's files share up to their extension."""
    data: bytes | dict[str, bytes]
    """The object's bytes, or those of each packed file by its extension."""


class Samples:
    """Lists the samples once, and numbers them from 0. `options` are those of TarnFileSystem."""

    def __init__(self, url: str, **options: Any) -> None:
        self._options = options
        # A forked worker that inherited these connections would disturb them as it cleaned up.
        options = options | {"skip_instance_cache": True, "use_listings_cache": False}
        fs = TarnFileSystem(**options)
        try:
            self._index = Index(fs, url)
        finally:
            sync(fs.loop, fs.s3.close)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def fingerprint(self) -> str:
        """Changes when a number would mean another sample."""
        return self._index.fingerprint

    def read(self, numbers: Iterable[int], prefetch: int = 4) -> Iterator[Sample]:
        """Yields those samples in order, with up to `prefetch` groups of 16 MiB read ahead."""
        fs = TarnFileSystem(**self._options)
        groups = self._groups(numbers)
        ahead: deque[tuple[list[range], Future[list[bytes | Exception]]]] = deque()
        try:
            while True:
                for group in islice(groups, prefetch + 1 - len(ahead)):
                    ahead.append((group, asyncio.run_coroutine_threadsafe(self._fetch(fs, group), fs.loop)))
                if not ahead:
                    return
                contents = iter(ahead[0][1].result())
                for files in ahead.popleft()[0]:
                    yield self._sample(files, contents)
        finally:
            for _, fetch in ahead:
                fetch.cancel()

    def _groups(self, numbers: Iterable[int]) -> Iterator[list[range]]:
        group: list[range] = []
        count = size = 0
        for number in numbers:
            if not 0 <= number < len(self):
                raise IndexError(f"there is no sample {number} among {len(self)}")
            files = self._index.files(number)
            group.append(files)
            count, size = count + len(files), size + sum(map(self._index.size, files))
            if count >= GROUP_FILES_MAX or size >= GROUP_BYTES_MAX:
                yield group
                group, count, size = [], 0, 0
        if group:
            yield group

    async def _fetch(self, fs: TarnFileSystem, group: list[range]) -> list[bytes | Exception]:
        items = [self._index.item(file) for files in group for file in files]
        return await batches.read(await fs.set_session(), items, fs.retries, in_flight=1)

    def _sample(self, files: range, contents: Iterator[bytes | Exception]) -> Sample:
        named = {}
        for file, content in zip(files, contents, strict=False):
            if isinstance(content, Exception):
                raise content
            if not self._index.is_pack:
                return Sample(self._index.name(file), content)
            key, extension = split_name(self._index.name(file))
            named[extension] = content
        return Sample(key, named)
