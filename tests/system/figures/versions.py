"""Requests on a key with many versions, beside a key with one, and a PUT with and without a quota."""

import argparse
import statistics
import time
from contextlib import closing

from harness.holdings import set_versioning

from . import temporary_deployment

SAMPLES = 200


def main():
    parser = argparse.ArgumentParser("bench/versions", description=__doc__)
    parser.add_argument("--versions", type=int, default=10_000)
    parser.add_argument("--size", type=int, default=1000, help="bytes in each version")
    options = parser.parse_args()
    with temporary_deployment(4, 3) as site:
        site.start()
        node, bucket = site.node, site.new_bucket()
        set_versioning(node.s3, bucket)
        with closing(node.connect()) as connection:

            def send(method, key):
                body = bytes(options.size if method == "PUT" else 0)
                node.begin_request(method, f"/{bucket}/{key}", {"content-length": len(body)}, connection)
                connection.send(body)
                response = connection.getresponse()
                assert response.status == 200, response.read()
                response.read()
                return response.headers["x-amz-version-id"]

            def median_ms(method, *key_patterns):
                """The keys take turns, so that a change in the machine's load meets them alike."""
                times = {pattern: [] for pattern in key_patterns}
                for number in range(SAMPLES):
                    for pattern, taken in times.items():
                        start = time.monotonic()
                        send(method, pattern.format(number))
                        taken.append((time.monotonic() - start) * 1000)
                return "".join(f"{statistics.median(taken):12.2f}" for taken in times.values())

            only = send("PUT", "one")
            written = [send("PUT", "many") for _ in range(options.versions)]
            print(f"{'Median ms, versions':24}{1:12}{options.versions:12}")
            print(f"{'GET':24}{median_ms('GET', 'one', 'many')}")
            by_id = median_ms("GET", f"one?versionId={only}", f"many?versionId={written[0]}")
            print(f"{'GET of the oldest':24}{by_id}")
            print(f"{'PUT':24}{median_ms('PUT', 'new-{}', 'many')}")
            for quota in ("none", "1PiB", "4GiB"):
                node.tarn("bucket", "set", bucket, "--quota", quota)
                print(f"{'PUT, quota ' + quota:24}{median_ms('PUT', quota + '-{}')}")


if __name__ == "__main__":
    main()
