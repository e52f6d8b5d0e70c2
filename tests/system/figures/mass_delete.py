"""Many keys in one flat prefix: the time of a listing's page as they grow, and just after they go."""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from harness.endpoint import Endpoint
from harness.waiting import in_parallel

from . import temporary_deployment

WRITERS = 16
KEPT = 1000


def key_of(number):
    return f"flat/{number:08}"


def write(port, bucket, numbers):
    node = Endpoint(port)

    def write_some(some):
        with closing(node.connect()) as connection:
            for number in some:
                node.begin_request("PUT", f"/{bucket}/{key_of(number)}", {"content-length": 0}, connection)
                response = connection.getresponse()
                assert response.status == 200, response.read()
                response.read()

    in_parallel(write_some, [numbers[start::WRITERS] for start in range(WRITERS)], WRITERS)


def page_ms(node, bucket, after=""):
    start = time.monotonic()
    reply = node.request("GET", f"/{bucket}?list-type=2&prefix=flat/&start-after={after}")
    elapsed_ms = (time.monotonic() - start) * 1000
    assert reply.status == 200 and len(reply.texts("Key")) == 1000, reply.body[:500]
    return elapsed_ms


def grow(node, bucket, total):
    count = 0
    with ProcessPoolExecutor(2) as pool:
        while count < total:
            numbers = range(count, count := min(max(count * 10, 10 * KEPT), total))
            list(pool.map(write, [node.port] * 2, [bucket] * 2, [numbers[::2], numbers[1::2]]))
            pages = [page_ms(node, bucket, key_of((count - KEPT) * tenth // 10)) for tenth in range(10)]
            print(f"{count:9} keys: {statistics.median(pages):.1f} ms a page", flush=True)


def main():
    parser = argparse.ArgumentParser("bench/mass-delete", description=__doc__)
    parser.add_argument("--keys", type=int, default=200_000)
    total = parser.parse_args().keys
    with temporary_deployment(1, 1) as site:
        site.start()
        node, bucket = site.node, site.new_bucket()
        grow(node, bucket, total)

        def delete(first):
            objects = [{"Key": key_of(number)} for number in range(first, min(first + 1000, total - KEPT))]
            assert "Errors" not in node.s3.delete_objects(
                Bucket=bucket, Delete={"Objects": objects, "Quiet": True}
            )

        start = time.monotonic()
        in_parallel(delete, range(0, total - KEPT, 1000), threads=4)
        print(f"Deleted all but the last {KEPT} in {time.monotonic() - start:.0f} s")
        start = time.monotonic()
        for delay_s in (0, 5, 10, 20, 30):
            time.sleep(max(start + delay_s - time.monotonic(), 0))
            print(f"{delay_s:4} s later: {page_ms(node, bucket):.1f} ms for the first page", flush=True)


if __name__ == "__main__":
    main()
