"""Test data, and short forms of the commonest boto3 calls."""

import hashlib
import random
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError

KIB = 1024
MIB = 1024 * KIB
PART_MIN = 5 * MIB

# One size in each class of the default preset.
SIZE_CLASSES = {"inline": 1000, "copies": 100 * KIB, "striped": MIB + 12345}

LATE_ERRORS = {
    "NoSuchKey": 404,
    "NoSuchUpload": 404,
    "ConditionalRequestConflict": 409,
    "PreconditionFailed": 412,
    "InternalError": 500,
    "ServiceUnavailable": 503,
    "SlowDown": 503,
}


def payload(size, seed=0):
    """Bytes that do not repeat or compress, the same for the same arguments."""
    return random.Random(f"{seed}/{size}").randbytes(size)


def etag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def multipart_etag_of(parts):
    digests = b"".join(hashlib.md5(part).digest() for part in parts)
    return f'"{hashlib.md5(digests).hexdigest()}-{len(parts)}"'


def put(s3, bucket, key, body=b"", **options):
    return s3.put_object(Bucket=bucket, Key=key, Body=body, **options)


def get(s3, bucket, key, **options):
    return s3.get_object(Bucket=bucket, Key=key, **options)["Body"].read()


def head(s3, bucket, key, **options):
    return s3.head_object(Bucket=bucket, Key=key, **options)


def keys(s3, bucket, **options):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, **options)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def status_of(reply):
    """A slow copy or Complete sends 200 before it knows. Its error counts as the status it stands for."""
    metadata = reply["ResponseMetadata"]
    if "Error" in reply and metadata["HTTPHeaders"].get("transfer-encoding") == "chunked":
        return LATE_ERRORS.get(reply["Error"]["Code"], 400)
    return metadata["HTTPStatusCode"]


def outcome(function, *arguments, **options):
    """The HTTP status of a boto3 call, whether or not it raised."""
    try:
        return status_of(function(*arguments, **options))
    except ClientError as error:
        return status_of(error.response)


@contextmanager
def refused(status, code=None):
    """Expects that S3 error. Yields pytest's ExceptionInfo."""
    with pytest.raises(ClientError) as caught:
        yield caught
    reply = caught.value.response
    assert status_of(reply) == status, reply["Error"]
    assert code is None or reply["Error"]["Code"] == code, reply["Error"]


class Upload:
    """A multipart upload. `where` holds the arguments that name it."""

    def __init__(self, s3, bucket, key, **options):
        self.s3 = s3
        self.id = s3.create_multipart_upload(Bucket=bucket, Key=key, **options)["UploadId"]
        self.where = {"Bucket": bucket, "Key": key, "UploadId": self.id}
        self.parts = {}

    def send(self, number, body, via=None, **options):
        reply = (via or self.s3).upload_part(**self.where, PartNumber=number, Body=body, **options)
        self.parts[number] = {"PartNumber": number, "ETag": reply["ETag"]}
        return reply

    def copy(self, number, source, **options):
        reply = self.s3.upload_part_copy(**self.where, PartNumber=number, CopySource=source, **options)
        self.parts[number] = {"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]}
        return reply["CopyPartResult"]

    def complete(self, parts=None, via=None, **options):
        if parts is None:
            parts = [self.parts[number] for number in sorted(self.parts)]
        s3 = via or self.s3
        return s3.complete_multipart_upload(**self.where, MultipartUpload={"Parts": parts}, **options)

    def abort(self):
        return self.s3.abort_multipart_upload(**self.where)


def put_multipart(s3, bucket, key, parts, **options):
    upload = Upload(s3, bucket, key, **options)
    for number, part in enumerate(parts, 1):
        upload.send(number, part)
    return upload.complete()
