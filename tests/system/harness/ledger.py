"""What a bucket may hold after faults: each acknowledged change, and either side of one that failed."""

from botocore.exceptions import BotoCoreError, ClientError

from .objects import etag_of, get, keys, payload, put, put_multipart, status_of
from .waiting import in_parallel


class Ledger:
    """Each change returns whether it was acknowledged. Threads may share it, but not a key."""

    def __init__(self, bucket):
        self.bucket = bucket
        self.allowed = {}  # From each key to the digests that it may have. None is absence.
        self._pending = {}  # The digests of failed changes, which may still take effect.
        self.errors = []
        self._serial = iter(range(2**62))

    def _change(self, key, states, call):
        self.allowed[key] = self.allowed.get(key, {None}) | states
        self._pending[key] = self._pending.get(key, set()) | states
        try:
            call()
        except ClientError as error:
            assert status_of(error.response) >= 500, error.response
            self.errors.append(error.response["Error"]["Code"])
            return False
        except BotoCoreError as error:
            self.errors.append(type(error).__name__)
            return False
        self.allowed[key], self._pending[key] = states, set()
        return True

    def put(self, s3, key, size):
        body = payload(size, next(self._serial))
        return self._change(key, {etag_of(body)}, lambda: put(s3, self.bucket, key, body))

    def put_multipart(self, s3, key, *sizes):
        parts = [payload(size, next(self._serial)) for size in sizes]
        return self._change(
            key, {etag_of(b"".join(parts))}, lambda: put_multipart(s3, self.bucket, key, parts)
        )

    def copy(self, s3, key, source):
        where = {"Bucket": self.bucket, "Key": key, "CopySource": f"{self.bucket}/{source}"}
        return self._change(key, self.allowed[source], lambda: s3.copy_object(**where))

    def copy_as_part(self, s3, key, source):
        def call():
            where = {"Bucket": self.bucket, "Key": key}
            where["UploadId"] = s3.create_multipart_upload(**where)["UploadId"]
            reply = s3.upload_part_copy(**where, PartNumber=1, CopySource=f"{self.bucket}/{source}")
            part = {"PartNumber": 1, "ETag": reply["CopyPartResult"]["ETag"]}
            s3.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})

        return self._change(key, self.allowed[source], call)

    def surely_has(self, key):
        return None not in self.allowed.get(key, {None})

    def delete(self, s3, key):
        return self._change(key, {None}, lambda: s3.delete_object(Bucket=self.bucket, Key=key))

    def _digest(self, s3, key):
        try:
            return etag_of(get(s3, self.bucket, key))
        except s3.exceptions.NoSuchKey:
            return None

    def check(self, s3):
        """Reads and lists everything. From here on, no key may go back to an earlier state."""
        digests = in_parallel(lambda key: self._digest(s3, key), self.allowed, threads=4)
        found = dict(zip(self.allowed, digests, strict=True))
        wrong = {
            key: (digest, self.allowed[key])
            for key, digest in found.items()
            if digest not in self.allowed[key]
        }
        assert not wrong, f"{len(wrong)} of {len(found)} keys are lost or wrong: {wrong}"
        self.allowed = {key: {digest} | self._pending.get(key, set()) for key, digest in found.items()}
        listed = set(keys(s3, self.bucket))
        assert listed >= {key for key, states in self.allowed.items() if None not in states}
        assert listed <= {key for key, states in self.allowed.items() if states != {None}}
