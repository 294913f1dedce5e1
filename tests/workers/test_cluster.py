"""The node on a real Dask scheduler and workers, over mutual TLS."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client, Security

from amdnode.demo.pacs import Pacs, free_port
from amdnode.domain.revision import Order
from amdnode.grading.files import shipped_protocol
from amdnode.nets.bundle import METADATA, shipped_models
from amdnode.workers.cluster import ClusterWorker
from amdnode.workers.local import Job
from testkit import factory
from testkit.harness import Node
from testkit.peers import certificates
from testkit.tools import wait_for


def test_a_study_survives_its_workers_death_and_a_worker_with_other_models_is_refused(tmp_path):
    def start(role, *arguments, **environment):
        command = [sys.executable, "-m", "dask", role, *arguments, "--no-dashboard", "--host", "127.0.0.1"]
        command += ["--tls-ca-file", "ca.pem", "--tls-cert", "peer.pem", "--tls-key", "peer.key"]
        process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, stderr=log)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    tls, port = certificates(tmp_path), free_port()
    address, other = f"tls://127.0.0.1:{port}", shutil.copytree(shipped_models(), tmp_path / "other")
    (other / "oct-stage" / METADATA).write_text((other / "oct-stage" / METADATA).read_text() + " ")
    (scratch := tmp_path / "scratch").mkdir()
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "dask.log").open("w"))
        start("scheduler", "--port", str(port), "--protocol", "tls", "--dashboard-address", "127.0.0.1:0")
        options = (address, "--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0", "--name")
        start("worker", *options, "stranger", AMDNODE_MODELS=str(other))
        fit = {name: start("worker", *options, name, TMPDIR=str(scratch)) for name in "ab"}
        keys = {"tls_ca_file": str(tmp_path / "ca.pem"), "require_encryption": True}
        own = {"tls_client_cert": str(tmp_path / "node.pem"), "tls_client_key": str(tmp_path / "node.key")}
        client = stack.enter_context(Client(address, security=Security(**keys, **own), timeout=90))
        client.wait_for_workers(3, 90)
        strange = {key: value.replace("node.", "stranger.") for key, value in own.items()}
        with pytest.raises(OSError, match=r"connect|closed"):
            Client(address, security=Security(**keys, **strange), timeout=2)
        names = {address: info["name"] for address, info in client.scheduler_info()["workers"].items()}
        pacs = stack.enter_context(closing(Pacs(free_port())))
        node = stack.enter_context(
            closing(Node(tmp_path, pacs.port, analysis={"cluster": {"scheduler": address, "tls": tls}}))
        )
        node.send(factory.scan())
        (busy,) = wait_for(lambda: [worker for worker, tasks in client.processing().items() if tasks])
        held = Path(f"/proc/{fit[names[busy]].pid}/fd")
        wait_for(lambda: any(os.path.realpath(link).endswith("(deleted)") for link in held.iterdir()), 60)
        fit[names[busy]].kill()
        assert [row["referral"] for row in node.settle()["results"]] == ["routine"]
        assert [result.Modality for result in pacs.received] == ["SEG", "SR", "DOC"]
        assert [names[event["worker"]] for event in node.events("worker refused")] == ["stranger"]
        lost, kept = factory.line(**(study := factory.study())), factory.line(**study | {"ImageLaterality": "L"})
        job = Job([tmp_path / "missing", *factory.save(tmp_path, kept)], tmp_path / "out")
        with closing(ClusterWorker(node.config.analysis, shipped_protocol())) as worker:
            summary = worker.analyse(replace(job, order=Order(uids=(lost.SOPInstanceUID, kept.SOPInstanceUID)))).summary
        assert next(eye for eye in summary.eyes if eye.laterality == "L").amd.grade
        assert [one.sop_instance_uid for one in summary.declined] == [lost.SOPInstanceUID]
        assert not [path for path in scratch.rglob("*") if path.is_file() and b"Zyxwv" in path.read_bytes()]
    assert "Zyxwv" not in (tmp_path / "dask.log").read_text()
