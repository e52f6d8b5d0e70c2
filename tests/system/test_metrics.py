"""/-/metrics, and what deploy/monitoring builds on it, with the real Prometheus."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from harness.deployment import empty_folder
from harness.objects import MIB, get, outcome, payload, put
from harness.ports import free_port
from harness.process import Process
from harness.waiting import wait_until

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"


def scrape(node, **headers):
    return node.request("GET", "/-/metrics", headers, signed=False)


def samples(node):
    lines = scrape(node).body.decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def promtool(*arguments, text=None):
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, cwd=MONITORING)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.heavy
def test_the_alert_rules_pass_their_tests():
    promtool("test", "rules", "alerts_test.yml")
    promtool("check", "config", "prometheus.yml")


def test_requests_are_counted_under_bounded_labels(deploy):
    deployment = deploy(drives=3, start=False)
    node = deployment.node
    node.drives[2] = deployment.folder / "node1" / 'a "quoted\\path\n'
    deployment.start()
    bucket = deployment.new_bucket()
    put(node.s3, bucket, "k", payload(MIB))
    get(node.s3, bucket, "k")
    assert outcome(node.s3.get_object, Bucket=bucket, Key="users-text") == 404
    node.request("PURGE", "/users-text?users-text", signed=False)

    wait_until(lambda: 'tarn_s3_requests_total{operation="Unknown"}' in samples(node), "all is counted")
    seen = samples(node)
    assert seen['tarn_s3_requests_total{operation="GetObject"}'] == 2
    assert seen['tarn_s3_errors_total{operation="GetObject",code="NoSuchKey"}'] == 1
    assert seen['tarn_s3_request_duration_seconds_bucket{operation="PutObject",le="+Inf"}'] == 1
    assert MIB <= seen["tarn_s3_sent_bytes_total"] < 1.1 * MIB
    assert MIB <= seen["tarn_s3_received_bytes_total"] < 1.1 * MIB
    assert sum(value for name, value in seen.items() if "drive_written_bytes" in name) >= 1.5 * MIB
    assert seen['tarn_peer_calls_total{kind="shard",to="self"}'] >= 5  # Three writes, and two reads.
    assert seen['tarn_peer_calls_total{kind="shard",to="other"}'] == 0
    assert not [name for name in seen if "users-text" in name or "PURGE" in name]
    promtool("check", "metrics", text=scrape(node).body)


def test_a_token_guards_the_metrics(deploy):
    node = deploy(drives=1, env={"TARN_METRICS_TOKEN": "scrapers-only"}).node
    assert scrape(node).status == 401
    assert scrape(node, Authorization="Bearer scrapers").status == 401
    assert scrape(node, Authorization="Bearer scrapers-only").status == 200


class Prometheus(Process):
    def __init__(self, folder, nodes):
        super().__init__("prometheus", folder / "prometheus.log")
        self.address = f"127.0.0.1:{free_port()}"
        settings = (MONITORING / "prometheus.yml").read_text()
        settings = re.sub(
            r"targets: .*", f"targets: {json.dumps([node.address for node in nodes])}", settings
        )
        settings = settings.replace("scrape_interval: 15s", "scrape_interval: 2s\n  evaluation_interval: 1s")
        (folder / "prometheus.yml").write_text(settings.replace("alerts.yml", str(MONITORING / "alerts.yml")))
        files = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
        self.launch(["prometheus", *files, f"--web.listen-address={self.address}"])
        wait_until(lambda: "ready to receive web requests" in self.log(), "Prometheus is ready")

    def values(self, query):
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with urllib.request.urlopen(url) as reply:
            return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]


@pytest.mark.heavy
def test_prometheus_scrapes_a_cluster_and_notices_a_lost_drive(deploy, tmp_path, request):
    cluster = deploy(nodes=4, meta=1, flags=["--profile", "8+4"])
    prometheus = Prometheus(tmp_path, cluster.nodes)
    request.addfinalizer(prometheus.kill)
    bucket = cluster.new_bucket()
    cluster.node.tarn("bucket", "set", bucket, "--quota", "1g")
    put(cluster.s3, bucket, "k", payload(MIB))
    outcome(cluster.s3.head_object, Bucket=bucket, Key="missing")

    def becomes(query, value):
        wait_until(lambda: prometheus.values(query) == [value], f"{query} is {value}")

    becomes("sum(tarn_drive_online)", 12)
    becomes("min(tarn_bucket_live_bytes)", MIB)

    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        filled = query.replace("$job", "tarn").replace("$__rate_interval", "1m")
        wait_until(lambda filled=filled: prometheus.values(filled), f"{filled} has data")
    for name in set(re.findall(r"tarn_\w+", (MONITORING / "alerts.yml").read_text())):
        assert prometheus.values(name), f"the alerts use {name}, which no node reports"

    empty_folder(cluster.nodes[2].drives[1])
    cluster.etcd.kill()
    becomes('ALERTS{alertname="TarnDriveOffline", node="node3"}', 1)
    becomes('ALERTS{alertname="TarnRedundancyReduced"}', 1)
    becomes('ALERTS{alertname="TarnEtcdAway"}', 1)
