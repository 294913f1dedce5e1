"""A real `amdnode serve`, and a ledger on a clock that tests turn."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import psutil
from pydicom import uid

from amdnode.config.file import load_config
from amdnode.demo.pacs import free_port, send
from amdnode.ingest.header import Instance
from amdnode.node.analysis.dispatch import Dispatcher
from amdnode.node.ledger import spool
from amdnode.node.ledger.database import Ledger
from amdnode.node.overview import overview
from amdnode.node.receiving import intake
from amdnode.report.common import new_uid
from amdnode.workers.local import Product, Written
from testkit import factory
from testkit.factory import item, result
from testkit.tools import AMDNODE, amdnode, wait_for


def peer(port, **settings):
    return {"ae_title": "PACS", "host": "127.0.0.1", "port": port, **settings}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(entry)}" for key, entry in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def write_config(folder, pacs_port, quiet_seconds=1, listener=None, console=None, **settings):
    senders = {"PACS": "127.0.0.1", "CAMERA": "localhost", "ELSEWHERE": "127.0.0.2"}
    settings = {
        "data_dir": "data",
        "min_free_gb": 0,
        "listener": {"port": free_port(), "quiet_seconds": quiet_seconds} | (listener or {}),
        "console": {"port": free_port()} | (console or {}),
        "senders": [{"ae_title": title, "host": host} for title, host in senders.items()],
        "destinations": [peer(pacs_port)],
    } | settings
    (folder / "node.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    return folder / "node.toml"


def children(pid):
    return [child.pid for child in psutil.Process(pid).children()]


def workers(pid):
    return [child for child in children(pid) if "--multiprocessing-fork" in _arguments(child)]


def _arguments(pid):
    try:
        return psutil.Process(pid).cmdline()
    except psutil.NoSuchProcess:
        return []


@contextmanager
def serving(server):
    """Runs a socketserver in a thread, and gives its port."""
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server.server_address[1]
        server.shutdown()


class Node:
    def __init__(self, folder, pacs_port, wrapper=(), environment=None, program=AMDNODE, **settings):
        self.config_file, self.log = write_config(folder, pacs_port, **settings), folder / "node.log"
        self.config = load_config(self.config_file)
        self.port, self.data_dir = self.config.listener.port, self.config.data_dir
        self.url = f"http://127.0.0.1:{self.config.console.port}"
        self._command = [*wrapper, *program, "serve", "--config", self.config_file]
        self._environment = os.environ | (environment or {})
        self.start()
        self.ledger = Ledger(self.data_dir)

    def start(self):
        with self.log.open("a") as log:
            starts = self.log.read_text().count('"listening"')
            self.process = subprocess.Popen(self._command, stderr=log, stdout=log, env=self._environment)
        wait_for(lambda: self.log.read_text().count('"listening"') > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def wait_for_models(self):
        wait_for(lambda: len(self.events("models loaded")) >= self.config.analysis.workers)

    def close(self):
        self.ledger.close()
        self.process.terminate()
        assert self.process.wait(100) == 0

    def send(self, *objects):
        assert send(objects, self.port) == [0] * len(objects)

    def command(self, *arguments):
        return amdnode(*arguments, "--config", self.config_file)

    def events(self, name):
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if line[:1] + line[-1:] == "{}"]
        return [line for line in lines if line["event"] == name]

    def status(self):
        return overview(self.ledger, self.config)

    def settle(self, seconds=300):
        """Until nothing is left to do. It gives up after that long without progress."""

        def left():
            status = self.status()
            return status["waiting"], sum(row["pending"] for row in status["destinations"])

        while any(before := left()):
            wait_for(lambda: left() != before, seconds)
        return self.status()


class Bench:
    """The ledger and spool with no daemon around them."""

    def __init__(self, folder, **settings):
        self.now, self.pacs_port = time.time(), free_port()
        self.config_file = write_config(folder, self.pacs_port, quiet_seconds=30, **settings)
        self.config = load_config(self.config_file)
        with spool.occupy(self.config.data_dir):
            self.ledger = Ledger(self.config.data_dir, lambda: self.now)
            self.ledger.migrate()
        self.dispatcher = Dispatcher(self.config, self.ledger, list)
        self.jobs, self.visits, self.referral = [], {}, "urgent"

    def receive(self, study="1.1", instance="1.1.1", pixels="first", backfill=False, **attributes):
        path = self.config.data_dir / spool.INCOMING / "part"
        path.write_text(f"{instance} {pixels}")
        header = item(StudyInstanceUID=study, SOPInstanceUID=instance, **attributes)
        purpose = intake.Purpose.BACKFILL if backfill else intake.Purpose.ROUTED
        intake.store(self.ledger, Instance(path, header), intake.Origin("PACS", purpose=purpose))

    def take(self, *images):
        """Real DICOM, as the listener would."""
        for path in factory.save(self.config.data_dir / spool.INCOMING, *images):
            assert intake.receive(self.ledger, self.config, path, intake.Origin("PACS")).status == 0

    def report(self, *modalities, study="1.1"):
        """Queues a study's results, which are small DICOM files of these modalities. Gives their UIDs."""

        def analyse(job):
            written = []
            for modality in modalities:
                class_uid = {"SEG": uid.SegmentationStorage, "SR": uid.Comprehensive3DSRStorage}[modality]
                one = factory.scan(factory.numbered_frames(1, 8, 8), SOPClassUID=class_uid, Modality=modality)
                written.append(Written(*factory.save(job.out, one), modality, class_uid, one.SOPInstanceUID, new_uid()))
            uids[:] = [one.uid for one in written]
            return replace(self.analyse(replace(job, order=replace(job.order, kinds=frozenset()))), objects=written)

        uids = []
        if not any(row["study"] == study for row in self.status()["queue"]):
            self.receive(study, f"{study}.1")
        self.work(analyse)
        return uids

    def analyse(self, job):
        """Stands in for a worker: each file's text is its UID and its digest."""
        self.jobs.append(job)
        digests, earlier = dict(path.read_text().split() for path in job.files), job.order.predecessor
        written = Written(job.out / f"{new_uid()}.dcm", "SR", "1.2", new_uid(), new_uid())
        reports = [written] if job.order.kinds else []
        for report in reports:
            report.path.write_text("report")
        summary = result(self.referral, revision=earlier.revision + 1 if earlier else 1)
        return Product(summary, reports, digests, self.visits.get(min(digests)))

    def work(self, analyse=None):
        """Until nothing is left to analyse."""
        for _ in range(100):
            if not self.status()["waiting"]:
                return
            self.now += 31
            self.dispatcher.analyse_next(analyse or self.analyse)
        raise AssertionError("the analyses never end")

    def files(self, folder):
        return list((self.config.data_dir / folder).iterdir())

    def status(self):
        return overview(self.ledger, self.config)

    def close(self):
        self.ledger.close()
