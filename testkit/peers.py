"""Real peers on loopback: Orthanc, Chromium, and certificates for TLS between them and the node."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from playwright.sync_api import sync_playwright

from amdnode.demo.pacs import free_port
from testkit import factory
from testkit.tools import ROOT, program, run, wait_for

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
http = requests.Session()
http.trust_env = False


class Orthanc:
    def __init__(self, folder, dicom_port=None, node_port=11112, *, routes=False, web=False, **settings):
        if web and not DICOMWEB.exists():
            pytest.skip("orthanc-dicomweb is not installed")
        settings = {
            "StorageDirectory": str(folder / "orthanc"),
            "HttpPort": free_port(),
            "DicomAet": "PACS",
            "DicomPort": dicom_port or free_port(),
            "DicomModalities": {"amdnode": ["AMDNODE", "127.0.0.1", node_port]},
            "LuaScripts": [str(ROOT / "deploy/orthanc-route.lua")] if routes else [],
            "Plugins": [str(DICOMWEB)] if web else [],
        } | settings
        self.folder, self.url = folder, f"http://127.0.0.1:{settings['HttpPort']}"
        (folder / "orthanc.json").write_text(json.dumps(settings, default=str))
        with (folder / "orthanc.log").open("w") as log:
            self.process = subprocess.Popen([program("Orthanc"), folder / "orthanc.json"], stderr=log)
        wait_for(self._is_up)

    def call(self, path, body=None):
        reply = http.request("GET" if body is None else "POST", f"{self.url}/{path}", data=body)
        reply.raise_for_status()
        return reply.content

    def list(self, kind):
        return json.loads(self.call(kind))

    def add(self, *images):
        return [json.loads(self.call("instances", path.read_bytes())) for path in factory.save(self.folder, *images)]

    def modalities(self):
        return sorted(series["MainDicomTags"]["Modality"] for series in self.list("series?expand"))

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "orthanc.log").read_text()
        try:
            return self.call("system")
        except requests.ConnectionError:
            return False

    def close(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def browser(*, webgl=True):
    """It can resolve no name but loopback's."""
    flags = ["--use-gl=angle", "--use-angle=swiftshader", "--enable-unsafe-swiftshader"] if webgl else ["--disable-gpu"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost")
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program("chromium"), args=flags)
        yield chromium
        chromium.close()


def certificates(folder):
    """ca.pem, which signed node and peer; and a stranger, who signed its own."""
    openssl = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 2]
    for name in ("ca", "node", "peer", "stranger"):
        options = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        if name == "ca":
            options += ["-addext", "keyUsage=critical,keyCertSign"]
        else:
            options += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        signer = ["-CA", "ca.pem", "-CAkey", "ca.key"] if name in ("node", "peer") else []
        run(*openssl, *options, *signer, cwd=folder, check=True)
    return {"certificate": "node.pem", "key": "node.key", "ca": "ca.pem"}
