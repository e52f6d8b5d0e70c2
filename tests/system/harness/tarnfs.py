"""The Python package, pointed at some endpoints."""

from tarnfs import TarnFileSystem

from .environment import ACCESS_KEY, REGION, SECRET_KEY


def options_for(*endpoints, **options):
    return {
        "key": ACCESS_KEY,
        "secret": SECRET_KEY,
        "endpoint_url": [endpoint.url for endpoint in endpoints],
        "client_kwargs": {"verify": endpoints[0].ca, "region_name": REGION},
        "skip_instance_cache": True,
        **options,
    }


def file_system(*endpoints, **options):
    return TarnFileSystem(**options_for(*endpoints, **options))
