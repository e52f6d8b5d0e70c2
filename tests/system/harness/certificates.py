"""A throwaway certificate authority, and a server certificate from it."""

import subprocess

from .environment import DOMAIN


class Certificates:
    def __init__(self, folder):
        self.ca = folder / "ca.pem"
        self.certificate = folder / "server.pem"
        self.key = folder / "server.key"
        ca_key = folder / "ca.key"
        _issue("tarn test CA", self.ca, ca_key, ["keyUsage=critical,keyCertSign"])
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            f"subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:{DOMAIN},DNS:*.{DOMAIN}",
        ]
        _issue("localhost", self.certificate, self.key, extensions, "-CA", self.ca, "-CAkey", ca_key)


def _issue(name, certificate, key, extensions, *signer):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += ["-days", "2", "-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *signer]
    for extension in extensions:
        command += ["-addext", extension]
    subprocess.run(command, check=True, capture_output=True)
