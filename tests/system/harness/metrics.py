"""A node's metrics."""


def samples(node):
    lines = node.request("GET", "/-/metrics").body.decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def calls_made(node, kind):
    """To stores ("record") or to drives ("shard"). Asking for the metrics makes record calls too."""
    seen = samples(node)
    return sum(seen[f'tarn_peer_calls_total{{kind="{kind}",to="{to}"}}'] for to in ("self", "other"))
