"""Which samples a prefix or a pack holds, and where their bytes are."""

import json
from array import array
from collections.abc import Iterator
from hashlib import sha256
from io import BufferedReader
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from fsspec.asyn import sync
from s3fs.core import _error_wrapper

from . import raw
from .batches import Item
from .filesystem import TarnFileSystem

_S3 = "{http://s3.amazonaws.com/doc/2006-03-01/}"


class Index:
    """Kept in flat arrays, which forked workers share. Python objects would be copied as they are read."""

    def __init__(self, fs: TarnFileSystem, url: str) -> None:
        self._bucket, prefix, _ = fs.split_path(url)
        self._prefix = prefix.rstrip("/") + "/" if prefix.rstrip("/") else ""
        self._shards: list[dict[str, str]] = []
        self._names = bytearray()
        # For each file, and for each sample the number of its first file.
        self._name_ends, self._sizes, self._offsets = array("Q", [0]), array("Q"), array("Q")
        self._shard_numbers, self._first_files = array("I"), array("Q")
        if self._holds_pack(fs):
            self._add_pack(fs, self._read_pack(fs))
        else:
            for name, size in self._list(fs):
                self._first_files.append(len(self._sizes))
                self._add_file(name, size)
        if not self._sizes:
            raise FileNotFoundError(f"{url} holds no samples")
        self._first_files.append(len(self._sizes))
        digest = sha256(self._names)
        digest.update(self._name_ends)
        self.fingerprint = digest.hexdigest()[:32]

    def __len__(self) -> int:
        return len(self._first_files) - 1

    def files(self, sample: int) -> range:
        return range(self._first_files[sample], self._first_files[sample + 1])

    @property
    def is_pack(self) -> bool:
        return bool(self._shards)

    def name(self, file: int) -> str:
        return self._names[self._name_ends[file] : self._name_ends[file + 1]].decode(errors="surrogateescape")

    def size(self, file: int) -> int:
        return self._sizes[file]

    def item(self, file: int) -> Item:
        if not self.is_pack:
            return Item(self._bucket, {"key": self._prefix + self.name(file)})
        place = {"offset": self._offsets[file], "length": self._sizes[file]}
        return Item(self._bucket, {**self._shards[self._shard_numbers[file]], **place})

    def _add_file(self, name: str, size: int) -> None:
        self._names += name.encode(errors="surrogateescape")
        self._name_ends.append(len(self._names))
        self._sizes.append(size)

    def _holds_pack(self, fs: TarnFileSystem) -> bool:
        """Other tools give their shards the same names, but no label."""
        try:
            reply = fs.call_s3("head_object", Bucket=self._bucket, Key=f"{self._prefix}shard-000000.tar")
        except FileNotFoundError:
            return False
        return "tarn-label" in reply["Metadata"]

    def _read_pack(self, fs: TarnFileSystem) -> Any:
        folder = f"{self._bucket}/{self._prefix}"
        try:
            pack = json.loads(fs.cat_file(f"{folder}index.json"))
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the pack at {folder} has no index: 'tarn pack' has not finished"
            ) from None
        if (pack.get("format"), pack.get("version")) != ("tarn-pack", 1):
            raise ValueError(f"{folder}index.json is not the index of a pack, or needs a newer tarnfs")
        return pack

    def _add_pack(self, fs: TarnFileSystem, pack: Any) -> None:
        # With its ETag, a shard that is replaced gives an error and not another file's bytes.
        self._shards = [{"key": self._prefix + it["name"], "etag": it["etag"]} for it in pack["shards"]]
        numbers = {shard["name"]: number for number, shard in enumerate(pack["shards"])}
        path, last_key = f"{self._bucket}/{self._prefix}{pack['members']}", None
        with fs.open(path) as file:
            for member in map(json.loads, BufferedReader(file, 1 << 20)):
                key, extension = split_name(member["path"])
                if key.endswith("/") or not key or key + "." + extension != member["path"]:
                    continue  # As in WebDataset, a hidden file or one with no extension is no sample.
                if key != last_key:
                    self._first_files.append(len(self._sizes))
                last_key = key
                self._add_file(member["path"], member["size"])
                self._offsets.append(member["offset"])
                self._shard_numbers.append(numbers[member["shard"]])
        if self._read_pack(fs) != pack:
            raise OSError(f"the pack at {self._bucket}/{self._prefix} is being rewritten; try again later")

    def _list(self, fs: TarnFileSystem) -> Iterator[tuple[str, int]]:
        """Parses the pages itself, since botocore takes twenty times as long."""

        async def read_page() -> Any:
            body = await raw.send(
                await fs.set_session(), "GET", self._bucket, urlencode(query, quote_via=quote)
            )
            try:
                return await body.read()
            finally:
                body.close()

        query = {"list-type": "2", "encoding-type": "url", "prefix": self._prefix}
        while True:
            page = ElementTree.fromstring(sync(fs.loop, _error_wrapper, read_page, retries=fs.retries))
            for entry in page.iterfind(f"{_S3}Contents"):
                key, size = (
                    unquote_plus(entry.findtext(f"{_S3}Key", "")),
                    int(entry.findtext(f"{_S3}Size", "")),
                )
                if size or not key.endswith("/"):
                    yield key.removeprefix(self._prefix), size
            if not (token := page.findtext(f"{_S3}NextContinuationToken")):
                return
            query["continuation-token"] = token


def split_name(path: str) -> tuple[str, str]:
    """Returns a packed file's sample and extension, which part at the first dot of its name."""
    folder, slash, name = path.rpartition("/")
    stem, _, extension = name.partition(".")
    return folder + slash + stem, extension
