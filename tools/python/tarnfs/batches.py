"""Reads items of a bucket in batches, and goes on elsewhere when a reply breaks off."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from http.client import IncompleteRead
from typing import Any, NamedTuple, TypeVar

from aiohttp import ClientError as ConnectionFailure
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as ConnectFailure
from s3fs.errors import translate_boto_error

from . import raw
from .archive import Archive
from .nodes import FAILURE_STATUSES

KEY_BYTES_MAX = 1024
# So many of the longest keys, escaped in JSON, fit the server's limit on a request's body.
ITEMS_MAX = 500
IN_FLIGHT = 8
PAUSE_S = 0.05

_BROKEN = (
    ConnectFailure,
    ConnectionFailure,
    HTTPClientError,
    IncompleteRead,
    IncompleteReadError,
    asyncio.TimeoutError,
)
_Result = TypeVar("_Result")


class Item(NamedTuple):
    bucket: str
    fields: dict[str, Any]  # as in the request's JSON


def can_name(key: str) -> bool:
    """Whether a batch may hold this key. One that it may not would fail all the others."""
    return 0 < len(key.encode()) <= KEY_BYTES_MAX and "\0" not in key


def _batches(items: Sequence[Item], in_flight: int) -> Iterator[list[int]]:
    by_bucket: dict[str, list[int]] = {}
    for index, item in enumerate(items):
        by_bucket.setdefault(item.bucket, []).append(index)
    # Even a few items are spread out, since each may be a large object.
    size = min(ITEMS_MAX, -(-len(items) // in_flight))
    for indexes in by_bucket.values():
        for first in range(0, len(indexes), size):
            yield indexes[first : first + size]


def _entry_error(item: Item, code: str, text: bytes) -> Exception:
    message = f"{item.bucket}/{item.fields['key']}: {text.decode().strip()}"
    refusal = ClientError({"Error": {"Code": code, "Message": message}}, "GetObject")
    error: Exception = translate_boto_error(refusal)
    return error


def _request_error(item: Item, error: Exception) -> Exception:
    message = f"{item.bucket}/{item.fields['key']}: {error}"
    result: Exception = (
        translate_boto_error(error, message) if isinstance(error, ClientError) else OSError(message)
    )
    result.__cause__ = error
    return result


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ClientError):
        return error.response["ResponseMetadata"]["HTTPStatusCode"] in FAILURE_STATUSES
    return isinstance(error, _BROKEN)


async def _take_bytes(archive: Archive, size: int, _index: int) -> bytes:
    return await archive.read(size)


async def read(
    client: Any, items: Sequence[Item], attempts: int, in_flight: int = IN_FLIGHT
) -> list[bytes | Exception]:
    return await consume(client, items, attempts, _take_bytes, in_flight)


async def consume(
    client: Any,
    items: Sequence[Item],
    attempts: int,
    take: Callable[[Archive, int, int], Awaitable[_Result]],
    in_flight: int = IN_FLIGHT,
) -> list[_Result | Exception]:
    """Returns for each item its error, or the result of `take(archive, size, index)`.

    `take` is called again for an item whose bytes broke off. Its own errors end the whole call."""
    results: dict[int, _Result | Exception] = {}

    async def attempt(indexes: list[int]) -> None:
        request = json.dumps({"items": [items[index].fields for index in indexes], "on_error": "entry"})
        body = await raw.send(client, "POST", items[indexes[0]].bucket, "batch", request.encode())
        try:
            archive = Archive(body)
            for index in indexes:
                size, code = await archive.next_entry()
                if code:
                    results[index] = _entry_error(items[index], code, await archive.read(size))
                else:
                    results[index] = await take(archive, size, index)
            await archive.finish()
        finally:
            body.close()

    async def work(batches: Iterator[list[int]]) -> None:
        for indexes in batches:
            failures = 0
            while indexes:
                try:
                    await attempt(indexes)
                    break
                except (BotoCoreError, ClientError, *_BROKEN) as error:
                    left = [index for index in indexes if index not in results]
                    failures = 1 if len(left) < len(indexes) else failures + 1
                    if failures >= attempts or not _may_pass(error):
                        results.update({index: _request_error(items[index], error) for index in left})
                        break
                    indexes = left
                await asyncio.sleep(PAUSE_S * 2**failures)

    shared = _batches(items, in_flight)
    workers = [asyncio.ensure_future(work(shared)) for _ in range(in_flight)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    return [results[index] for index in range(len(items))]
