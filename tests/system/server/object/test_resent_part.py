"""A part is sent again while Complete runs."""

from functools import partial

import pytest

from harness.objects import KIB, Upload, get, multipart_etag_of, outcome, payload
from harness.space import let_reclaim_pass
from harness.waiting import race

pytestmark = pytest.mark.sanitized


def test_the_object_matches_the_listed_etags_also_after_reclaim(deploy):
    site = deploy(drives=3, flags=["--reclaim-grace", "200ms"])
    bucket, expected = site.new_bucket(), {}
    for number in range(16):
        key, old, new = f"key{number}", payload(300 * KIB, number), payload(300 * KIB, -number - 1)
        upload = Upload(site.s3, bucket, key)
        upload.send(1, old)
        listed = [upload.parts[1]]
        # All of the new part but its last byte is there already, so that the two commits meet.
        target = f"/{bucket}/{key}?partNumber=1&uploadId={upload.id}"
        resend = site.node.begin_request("PUT", target, {"content-length": len(new)})
        resend.send(new[:-1])

        def finish_resending(resend=resend, new=new):
            resend.send(new[-1:])
            return resend.getresponse().status

        calls = [partial(outcome, upload.complete, listed), finish_resending]
        if number % 4 == 0:
            completed, resent = (call() for call in calls)
        else:
            completed, resent = race(lambda index, calls=calls: calls[index](), 2)
        resend.close()
        assert completed in (200, 400) and resent in (200, 404), (completed, resent)
        if completed == 400:
            assert resent == 200
            upload.send(1, new)
            upload.complete()
        expected[key] = old if completed == 200 else new

    let_reclaim_pass(site, bucket)
    for key, body in expected.items():
        assert site.s3.head_object(Bucket=bucket, Key=key)["ETag"] == multipart_etag_of([body])
        assert get(site.s3, bucket, key) == body
