"""Batched reads."""

import io
import json
import tarfile


def batch_body(items, **options):
    """An item is a key, or an item's members."""
    items = [{"key": item} if isinstance(item, str) else item for item in items]
    return json.dumps({"items": items, **options}).encode()


def ask_batch(node, bucket, items, signer=None, signed=True, **options):
    return node.request("POST", f"/{bucket}?batch", {}, batch_body(items, **options), signer, signed)


def entries_of(reply):
    """Each entry's name, with its bytes or the error that it stands for."""
    assert reply.status == 200, reply.body
    assert reply.body.endswith(bytes(1024))
    entries = []
    with tarfile.open(fileobj=io.BytesIO(reply.body), mode="r|") as tar:
        for entry in tar:
            pax = entry.pax_headers
            if "TARN.code" in pax:
                entries.append((entry.name, (int(pax["TARN.status"]), pax["TARN.code"])))
            else:
                entries.append((entry.name, b"" if entry.isdir() else tar.extractfile(entry).read()))
    return entries


def read_batch(node, bucket, items, **options):
    return [content for _, content in entries_of(ask_batch(node, bucket, items, **options))]
