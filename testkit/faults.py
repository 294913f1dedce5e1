"""Seeded runs of faults against a real node. The tests run them short, and benchmarks/faults.py long."""

import os
import random
import re
import resource
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress

import psutil
from pydicom import uid

from amdnode.config.settings import AnalysisSettings
from amdnode.demo import phantom
from amdnode.demo.pacs import Pacs, free_port, send
from amdnode.domain.arrays import resize
from amdnode.ingest.header import Unidentifiable, identify
from amdnode.node.network import Unreachable
from amdnode.support.passwords import hashed
from amdnode.workers.local import AnalysisFailed, Job, Worker
from testkit import factory
from testkit.harness import Node, workers
from testkit.peers import http
from testkit.tools import ROOT

IDENTIFIERS = re.compile(r"Zyxwv|Qponm|ID-908|\b1947-?06-?23\b|ACC-")
MEMORY_CAP_BYTES = 3 << 30
_UPLOADER = ("camera", "a long secret")


def small(number, **attributes):
    frame = resize(factory.drusen_volume()[2], 248, 256)
    attributes = factory.study(PatientID=f"ID-908-{number}") | attributes
    return factory.scan(frame[None], (1, *(2 * step for step in phantom.SPACING_MM[1:])), **attributes)


def identifiers_shown(node):
    return len(IDENTIFIERS.findall(node.log.read_text() + http.get(f"{node.url}/metrics").text))


@contextmanager
def no_writes(node):
    """Every write past a file's first kilobyte fails, as it would on a full disk."""

    def limit(size):
        for pid in (node.process.pid, *workers(node.process.pid)):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(1024)
    yield
    limit(resource.RLIM_INFINITY)


class Flapping(Pacs):
    """While `failing` is set, it is full or broken for most objects, and takes the odd one."""

    failing = None

    def on_store(self, event):
        if (rng := self.failing) and rng.random() < 0.8:
            return rng.choice([0xA700, 0xC000, 0x0110])
        return super().on_store(event)


def step_clock(folder, seconds):
    (folder / "next step").write_text(str(seconds))
    (folder / "next step").replace(folder / "step")


def holds_up_others(node, slow, other):
    """Uploads `slow` by STOW-RS a byte at a time, until `other` has been analysed or nothing has for five minutes.

    So a study that only waits its turn in a long queue does not count as held up.
    """

    def body():
        yield b"--b\r\n\r\n" + content[:200]
        node.send(other)
        analysed, progress = [], time.monotonic()
        for sent in range(200, len(content)):
            yield content[sent : sent + 1]
            time.sleep(0.5)
            if (now := [event["study"] for event in node.events("analysed")]) != analysed:
                analysed, progress = now, time.monotonic()
            if other.StudyInstanceUID in analysed or time.monotonic() > progress + 300:
                break
        held.append(other.StudyInstanceUID not in analysed)
        yield content[sent + 1 :] + b"\r\n--b--"

    held, content = [], factory.save(node.log.parent, slow)[0].read_bytes()
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
    assert http.post(f"{node.url}/dicom-web/studies", body(), headers=headers, auth=_UPLOADER).ok
    return held[0]


def chaos(folder, studies, kills, seed, full_disk=no_writes):
    """Eight senders retry until acknowledged, as a PACS does, while the node is killed and starved."""
    rng, port, received, faults = random.Random(seed), free_port(), [], Counter()
    plans = [
        [small(n, **study) for _ in range(1 + (n % 5 == 0))]
        for n in range(studies)
        for study in [factory.study(PatientID=f"ID-908-{n}")]
    ]
    others = ["outage", "full disk", "flapping", "clock step", "slow upload"]
    events = ["daemon", "worker"] * (kills // 2) + others * max(1, kills // 10)
    rng.shuffle(events)
    released = threading.Semaphore(0)

    def sender(own):
        for images in own:
            released.acquire()
            for image in images:
                while True:
                    with suppress(Unreachable, RuntimeError):
                        if send([image], node.port) == [0]:
                            break
                    time.sleep(0.3)

    def open_pacs():
        pacs = Flapping(port)
        pacs.received = received
        return pacs

    pacs, held_up = open_pacs(), 0
    settings = {
        "program": [sys.executable, "-m", "testkit.stepped_clock"],
        "environment": {"CLOCK_STEP": str(folder / "step"), "PYTHONPATH": str(ROOT)},
        "console": {"users": [{"name": _UPLOADER[0], "password_hash": hashed(_UPLOADER[1]), "role": "sender"}]},
    }
    step_clock(folder, 0)
    with closing(Node(folder, port, quiet_seconds=0.5, **settings)) as node:
        sending = [threading.Thread(target=sender, args=(plans[first::8],), daemon=True) for first in range(8)]
        for one in sending:
            one.start()
        for event in events:
            released.release(-(-studies // len(events)))
            time.sleep(rng.uniform(0, 1) ** 2 * 7)
            if event == "daemon":
                node.process.kill()
                node.process.wait()
                node.start()
            elif event == "worker":
                for pid in workers(node.process.pid):
                    os.kill(pid, signal.SIGKILL)
            elif event == "outage":
                pacs.close()
                time.sleep(rng.uniform(2, 6))
                pacs = open_pacs()
            elif event == "flapping":
                pacs.failing = random.Random(rng.random())
                time.sleep(rng.uniform(2, 6) * max(1, kills // 10))
                pacs.failing = None
            elif event == "clock step":  # an hour back, then two forward, and so on
                step_clock(folder, 3600 if faults[event] % 2 else -3600)
            elif event == "slow upload":
                slow, other = small(f"slow-{faults[event]}"), small(f"other-{faults[event]}")
                plans += [[slow], [other]]
                held_up += holds_up_others(node, slow, other)
            else:
                with full_disk(node):
                    released.release(2)
                    time.sleep(rng.uniform(2, 6))
            faults[event] += 1
        for one in sending:
            one.join(300)
        status, shown = node.settle(), identifiers_shown(node)
    pacs.close()

    reports, kinds = defaultdict(set), defaultdict(set)
    for result in received:
        kinds[result.StudyInstanceUID].add(result.Modality)
        if result.Modality == "SR":
            series = result.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
            evidence = [one for own in series for one in own.ReferencedSOPSequence]
            covered = frozenset(
                one.ReferencedSOPInstanceUID for one in evidence if one.ReferencedSOPClassUID != uid.SegmentationStorage
            )
            reports[covered].add(result.SOPInstanceUID)
    return dict(faults), {
        "images with no result": len(
            {image.SOPInstanceUID for images in plans for image in images}.difference(*reports)
        ),
        "studies with no page": sum("DOC" not in kinds[images[0].StudyInstanceUID] for images in plans),
        "images with two results": sum(len(uids) > 1 for uids in reports.values()),
        "studies set aside": status["set_aside"],
        "results given up": status["destinations"][0]["refused"],
        "studies held up by a slow upload": held_up,
        "identifiers in logs and metrics": shown,
    }


def mutations(folder, count, seed):
    """What became of each damaged file. The worker runs under a cap on memory and time."""
    rng, outcomes, slowest = random.Random(seed), Counter(), 0
    photograph = factory.clear_retina(400)
    originals = [
        small(0),
        factory.photograph(pixels=photograph),
        factory.as_jpeg(factory.photograph(pixels=photograph)),
    ]
    for syntax in (uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless):
        originals.append(factory.scan(factory.drusen_volume()[1:3, ::2, ::2].copy(), (0.25, 0.0078, 0.0234)))
        originals[-1].compress(syntax)
    contents = [path.read_bytes() for path in factory.save(folder, *originals)]
    with closing(Worker(AnalysisSettings(image_seconds=60))) as worker:
        for _ in range(count):
            content = bytearray(rng.choice(contents))
            header = content.index(b"\xe0\x7f\x10\x00") + 400
            if rng.random() < 0.25:
                del content[rng.randrange(rng.choice([header, len(content)])) :]
            else:
                for _ in range(rng.choice([1, 2, 5, 20])):
                    at, patch = (
                        rng.randrange(132, header),
                        rng.choice([rng.randbytes(1), b"\xff" * 4, b"\0" * 2, b"\xff\x7f"]),
                    )
                    content[at : at + len(patch)] = patch
            (path := folder / "damaged.dcm").write_bytes(content)
            started, pid = time.monotonic(), worker._process.pid
            resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
            outcomes[_fate(worker, path)] += 1
            outcomes["worker restarts"] += worker._process.pid != pid
            slowest = max(slowest, time.monotonic() - started)
    return dict(outcomes), slowest


def _fate(worker, path):
    try:
        identify(path)
    except Unidentifiable:
        return "refused on arrival"
    try:
        product = worker.analyse(Job([path], path.parent / "out"))
    except AnalysisFailed as failure:
        return f"failed: {failure}"
    for written in product.objects:
        written.path.unlink()
    if reasons := [entry.reason for entry in product.summary.declined]:
        return "failed: in the analysis" if "the analysis" in reasons[0] else "declined with a reason"
    return "analysed"


def soak(folder, studies, batches):
    """After each batch, the daemon's and the worker's resident megabytes and open files; and identifiers shown."""

    def usage(pid):
        process = psutil.Process(pid)
        return process.memory_info().rss // 10**6, process.num_fds()

    rows = []
    with closing(Pacs(free_port())) as pacs, closing(Node(folder, pacs.port, quiet_seconds=0.2)) as node:
        for batch in range(batches):
            node.send(*(small(f"{batch}-{number}") for number in range(studies // batches)))
            node.settle()
            pacs.received.clear()
            time.sleep(1)
            rows.append((*usage(node.process.pid), *usage(*workers(node.process.pid))))
        return rows, identifiers_shown(node)
