"""Access keys other than root, and bucket policies."""

import json
import uuid

from botocore import UNSIGNED

from .wire import Signer


class User:
    """A new key. `flags` are those of `tarn key create`."""

    def __init__(self, node, *flags, name=None):
        self.node = node
        self.name = name or f"user-{uuid.uuid4().hex[:12]}"
        self._take(self.command("create", *flags))

    def _take(self, key):
        self.access_key, self.secret_key = key["access_key"], key["secret_key"]
        self.s3 = self.client(self.node)

    def command(self, verb, *arguments):
        return json.loads(self.node.tarn("key", verb, self.name, *arguments, "--json").stdout)

    def allow(self, place, *rights):
        self.command("allow", f"s3://{place}", *rights)
        return self

    def rotate(self):
        self._take(self.command("rotate"))

    def client(self, node, **config):
        return node.client(self.access_key, self.secret_key, **config)

    def signer(self):
        return Signer(self.access_key, self.secret_key)

    def environment(self):
        return {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}

    def new_bucket(self, **options):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.s3.create_bucket(Bucket=name, **options)
        return name


def anonymous(node):
    return node.client(signature_version=UNSIGNED)


def statement(effect, who, action, *resources, **more):
    """`who` is "*" or a User; a resource is "bucket" or "bucket/pattern"."""
    return {
        "Effect": effect,
        "Principal": "*" if who == "*" else {"AWS": f"arn:aws:iam:::user/{who.name}"},
        "Action": action,
        "Resource": [f"arn:aws:s3:::{resource}" for resource in resources],
        **more,
    }


def set_policy(s3, bucket, *statements):
    text = json.dumps({"Version": "2012-10-17", "Statement": statements})
    return s3.put_bucket_policy(Bucket=bucket, Policy=text)
