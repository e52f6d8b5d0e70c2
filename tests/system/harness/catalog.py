"""Filling the catalog, with raw requests: there are thousands of them."""

import json

from .waiting import in_parallel

POLICY_BYTES_MAX = 20 * 1024


def expect(status, reply):
    assert reply.status == status, reply.body
    return reply


def admin(node, path, **body):
    method = "POST" if "?" in path else "GET"
    content = json.dumps(body).encode() if body else b""
    return json.loads(expect(200, node.request(method, f"/-/admin/v1/{path}", body=content)).body)


def largest_policy(bucket, mark=""):
    """Each `mark` gives another."""

    def text(padding):
        resource = f"arn:aws:s3:::{bucket}/{mark}{padding}"
        statement = {"Effect": "Deny", "Principal": "*", "Action": "s3:GetObject", "Resource": resource}
        return json.dumps({"Version": "2012-10-17", "Statement": [statement]}).encode()

    return text("x" * (POLICY_BYTES_MAX - len(text(""))))


def set_largest_policy(node, bucket, mark=""):
    return node.request("PUT", f"/{bucket}?policy", body=largest_policy(bucket, mark))


def set_large_cors(node, bucket, mark="", size=250_000):
    origins = (f"<AllowedOrigin>https://{mark}{i}.{'x' * 5000}</AllowedOrigin>" for i in range(size // 5000))
    rule = f"<CORSRule><AllowedMethod>GET</AllowedMethod>{''.join(origins)}</CORSRule>"
    return node.request(
        "PUT", f"/{bucket}?cors", body=f"<CORSConfiguration>{rule}</CORSConfiguration>".encode()
    )


def add_buckets_with_policies(node, names):
    def add(name):
        expect(200, node.request("PUT", f"/{name}"))
        expect(204, set_largest_policy(node, name))

    in_parallel(add, names, threads=2)


def add_keys(node, names):
    in_parallel(lambda name: admin(node, f"key/create?name={name}"), names, threads=2)


def grant(node, names, bucket):
    in_parallel(
        lambda name: admin(node, f"key/allow?name={name}", bucket=bucket, read=True), names, threads=2
    )


def grant_count(node):
    return sum(len(key["grants"]) for key in admin(node, "keys")["keys"])
