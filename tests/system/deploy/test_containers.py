"""What can be known of deploy/containers without an engine: its settings form a cluster, run as plain
processes on machines made of namespaces, and its image has the libraries that the binary needs."""

import re
import shutil
from contextlib import ExitStack

import pytest
import yaml

from harness.endpoint import Endpoint
from harness.environment import BINARY, CLUSTER_SECRET, ROOT, SECRET_KEY
from harness.machines import machines, shell
from harness.process import Process
from harness.waiting import wait_until

FOLDER = ROOT / "deploy/containers"
DOCKERFILE = (FOLDER / "Dockerfile").read_text()
SECRETS = {"secret-key": SECRET_KEY, "cluster-secret": CLUSTER_SECRET, "metrics-token": "for-prometheus"}


def compose_containers():
    """Each is its host name, its variables and the paths of its secrets."""
    for name, service in yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"].items():
        yield name, service["environment"], [f"/run/secrets/{it}" for it in service.get("secrets", [])]


def kubernetes_containers():
    objects = list(yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text()))
    headless = [it["metadata"]["name"] for it in objects if it["spec"].get("publishNotReadyAddresses")]
    for group in (it for it in objects if it["kind"] == "StatefulSet"):
        spec = group["spec"]
        (container,) = spec["template"]["spec"]["containers"]
        folders = [mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "secrets"]
        assert spec["serviceName"] in headless
        for number in range(spec["replicas"]):
            pod, env = f"{group['metadata']['name']}-{number}", {}
            for variable in container["env"]:
                value = variable.get("value", pod)
                for name, earlier in env.items():
                    value = value.replace(f"$({name})", earlier)
                env[variable["name"]] = value
            yield f"{pod}.{spec['serviceName']}", env, [f"{at}/{it}" for at in folders for it in SECRETS]


def start(machine, env, secrets):
    """As the image would, but with /srv for /data."""
    image_env = dict(re.findall(r"^ENV (\w+)=(\S+)", DOCKERFILE, re.MULTILINE))
    machine.run("mount -t tmpfs none /run; mkdir /srv/disk1 /srv/disk2 /srv/disk3 /srv/meta")
    for path in secrets:
        machine.run('mkdir -p "${0%/*}"; echo "$1" >"$0"', path, SECRETS[path.rpartition("/")[2]])
    env = {name: value.replace("/data/", "/srv/") for name, value in env.items()}
    process = Process(machine.name, machine.folder / "log")
    process.launch([*machine.inside, *([BINARY, "server"] if secrets else ["etcd"])], image_env | env)
    return process


@pytest.mark.soak
@pytest.mark.heavy
@pytest.mark.parametrize("read", [compose_containers, kubernetes_containers])
def test_the_settings_form_a_cluster(read, tmp_path):
    containers = list(read())
    addresses = {f"host{number}": f"10.0.0.{11 + number}" for number in range(len(containers))}
    hosts = "".join(f"{at} {name}\n" for at, (name, *_) in zip(addresses.values(), containers, strict=True))
    with machines(tmp_path, addresses, "10.0.0.1") as made, ExitStack() as stack:
        nodes = []
        for machine, (_, env, secrets) in zip(made, containers, strict=True):
            machine.run(
                'printf %s "$0" >/mnt/hosts; mount --bind /mnt/hosts /etc/hosts',
                "127.0.0.1 localhost\n" + hosts,
            )
            stack.callback(start(machine, env, secrets).kill)
            nodes += [Endpoint(9000, host=machine.address)] if secrets else []
        wait_until(lambda: all(node.health() == 200 for node in nodes), "all are ready")
        clients = [node.client("admin") for node in nodes]
        clients[0].create_bucket(Bucket="lake")
        clients[0].put_object(Bucket="lake", Key="object", Body=b"x" * (3 << 20))
        assert clients[3].get_object(Bucket="lake", Key="object")["Body"].read() == b"x" * (3 << 20)
        bearer = {"Authorization": f"Bearer {SECRETS['metrics-token']}"}
        assert b'bucket="lake"' in nodes[0].request("GET", "/-/metrics", bearer, signed=False).body


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("dpkg"), reason="the image is Debian's")
def test_the_image_installs_every_library_that_the_binary_links():
    libraries = shell("""objdump -p "$0" | awk '$1 == "NEEDED" { print "*/" $2 }'""", BINARY).split()
    owners = {line.partition(":")[0] for line in shell('dpkg --search "$0" "$@"', *libraries).splitlines()}
    installed = set(DOCKERFILE.rpartition("FROM ")[2].split())
    assert "libcurl4" in owners
    assert {name for name in owners - installed if not name.startswith("libc6")} == set()
