"""Requests to a bucket that botocore signs, sends and retries, but neither builds nor parses.

Each begins as a GetObject, whose reply is a stream, and is rewritten through botocore's event hooks."""

from typing import Any

_PLACEHOLDER_KEY = "-"


def attach(events: Any) -> None:
    events.register("provide-client-params.s3.GetObject", _set_aside, unique_id="tarn-set-aside")
    events.register("before-call.s3.GetObject", _rewrite, unique_id="tarn-rewrite")


async def send(client: Any, method: str, bucket: str, query: str, body: bytes = b"") -> Any:
    """Returns the reply's body, which the caller closes."""
    reply = await client.get_object(Bucket=bucket, Key=_PLACEHOLDER_KEY, TarnRequest=(method, query, body))
    return reply["Body"]


def _set_aside(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    context["tarn_request"] = params.pop("TarnRequest", None)


def _rewrite(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    if context["tarn_request"]:
        params["method"], query, params["body"] = context["tarn_request"]
        params["url"] = f"{params['url'].removesuffix(_PLACEHOLDER_KEY)}?{query}"
