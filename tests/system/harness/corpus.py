"""A set of stored objects to check again after a fault."""

from .objects import PART_MIN, SIZE_CLASSES, get, keys, payload, put, put_multipart


class Corpus:
    def __init__(self, bucket):
        self.bucket = bucket
        self.objects = {}

    def add(self, s3, key, size):
        self.objects[key] = payload(size, key)
        put(s3, self.bucket, key, self.objects[key])

    def add_every_kind(self, s3, prefix, each=3):
        """Several of each, so that their records and shards fall in many places."""
        for name, size in SIZE_CLASSES.items():
            for number in range(each):
                self.add(s3, f"{prefix}/{name}{number}", size + number)
        key = f"{prefix}/multipart"
        parts = [payload(PART_MIN, key), payload(100, key)]
        put_multipart(s3, self.bucket, key, parts)
        self.objects[key] = b"".join(parts)

    def remove(self, s3, key):
        s3.delete_object(Bucket=self.bucket, Key=key)
        del self.objects[key]

    def check(self, s3):
        assert keys(s3, self.bucket) == sorted(self.objects)
        for key, body in self.objects.items():
            assert get(s3, self.bucket, key) == body, key
            if body:
                first = len(body) // 3
                assert (
                    get(s3, self.bucket, key, Range=f"bytes={first}-{first + 999}") == body[first:][:1000]
                ), key
