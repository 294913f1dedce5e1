"""Times the console of a real node whose ledger holds 200,000 studies, and writes the table of docs/console.md.

It needs Chromium, and about 4 GB in the temporary folder.
"""

import argparse
import os
import random
import sqlite3
import time
from contextlib import closing
from statistics import median

import cv2
import psutil

from amdnode.demo import phantom
from amdnode.demo.pacs import Pacs, free_port
from amdnode.domain.signed import SignedEye
from amdnode.node.ledger.database import FILE_NAME
from amdnode.node.ledger.search_text import search_text
from amdnode.node.review import grades
from amdnode.support.passwords import hashed
from amdnode.web.rendering import link
from benchmarks.speed.timing import hardware, scratch, timed
from benchmarks.tables import write_table
from testkit import factory
from testkit.harness import Node
from testkit.peers import browser, http

REPEATS = 11
YEARS, VISITS = 5, 4
PASSWORD = "a password for the benchmark"
SYLLABLES = ("an", "ber", "cho", "da", "el", "fi", "gu", "ha", "ko", "li", "mü", "no", "pe", "ra", "son", "té")
# From a key press, or a move of the slider, until the frame after the one that drew the B-scan.
SHOW_BSCAN = """async (jump) => {
  const pane = document.querySelector(".pane"), slider = pane.querySelector(".frames input");
  const drawn = new Promise((done) => new MutationObserver(done).observe(pane, { attributeFilter: ["data-frame"] }));
  const started = performance.now();
  if (jump === null) document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown", bubbles: true }));
  else Object.assign(slider, { value: jump }).dispatchEvent(new Event("input"));
  await drawn;
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - started) / 1000;
}"""


def wet_volume(**attributes):
    frames = phantom.synthetic_volume(97, ((0.5, 0, 0.9, 60),), ((-1, 0, 1, 40),), 0.0625)
    return factory.scan(frames, (0.0625, *phantom.SPACING_MM[1:]), **attributes)


def analyse_originals(node):
    """Gives the UIDs of four studies, each with its weight among the copies. The last is the wet volume."""
    healthy = factory.study(PatientID="healthy")
    node.send(factory.photograph("R", **healthy), factory.photograph("L", **healthy))
    scans = [factory.scan(PatientID="signed"), factory.scan(PatientID="drusen"), wet_volume(PatientID="wet")]
    node.send(*scans)
    node.settle(900)
    eyes = (SignedEye(laterality="R", grades={"amd": "intermediate"}, referral="routine"),)
    grades.sign(node.ledger, node.config, "staff", grades.Submission(scans[0].StudyInstanceUID, 1, 0, eyes))
    return dict(
        zip([healthy["StudyInstanceUID"], *(one.StudyInstanceUID for one in scans)], (70, 10, 15, 5), strict=True)
    )


def copies(weights, count):
    """Each one's number, original, patient ID, name and time."""
    draw, now, patients = random.Random(0), time.time(), max(count // VISITS, 1)
    names = ["^".join("".join(draw.choices(SYLLABLES, k=k)).title() for k in (4, 2)) for _ in range(patients)]
    for number, original in enumerate(draw.choices(list(weights), list(weights.values()), k=count), 1):
        patient = number % patients
        yield number, original, f"P{patient:07}", names[patient], now - (1 - number / count) * YEARS * 365 * 86400


def multiply(ledger, weights, count):
    """Copies the studies with all their rows, as they would be once their files are purged."""
    ledger.execute("PRAGMA journal_mode = OFF")  # the node turns it on again
    ledger.execute("PRAGMA cache_size = -500000")
    ledger.create_function("search_text", 3, search_text)
    ledger.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, original, patient, name, at)")
    ledger.executemany("INSERT INTO copies VALUES (?, ?, ?, ?, ?)", copies(weights, count))
    owners = {
        "studies": "",
        **{
            name: f"JOIN {name} ON {name}.study_id = studies.id"
            for name in ("instances", "revisions", "cases", "grades")
        },
        "events": "JOIN events ON events.study_uid = studies.uid",
    }
    owners["results"] = f"{owners['revisions']} JOIN results ON results.revision_id = revisions.id"
    owners["deliveries"] = f"{owners['results']} JOIN deliveries ON deliveries.result_id = results.id"
    last = {table: ledger.execute(f"SELECT max(id) FROM {table}").fetchone()[0] for table in owners}
    keys = {"study_id": "studies", "revision_id": "revisions", "result_id": "results"}
    changes = {
        **dict.fromkeys(("time", "created", "last_arrival", "listed_at"), "at"),
        **dict.fromkeys(("uid", "study_uid", "object_uid"), "{} || '.' || n"),
        **{key: f"{{}} + n * {last[table]}" for key, table in keys.items()},
        **{
            "patient_id": "patient",
            "patient_name": "name",
            "search_text": "search_text(patient, name, printf('A%08d', n))",
            "accession": "printf('A%08d', n)",
        },
        **{"date": "date(at, 'unixepoch')", "file": "NULL", "on_disk": "0", "unsent": "0"},
        "visit": "json_set({}, '$.patient.id', patient, '$.study_uid', studies.uid || '.' || n, "
        "'$.taken', strftime('%Y-%m-%dT%H:%M:%S', at, 'unixepoch'))",
    }
    for table, joins in reversed(owners.items()):
        columns = [row[1] for row in ledger.execute(f"PRAGMA table_info({table})")]
        changes["id"] = f"{{}} + n * {last[table]}"
        values = ", ".join(changes.get(name, "{}").format(f'{table}."{name}"') for name in columns)
        sources = f"copies CROSS JOIN studies ON studies.uid = original {joins}"
        ledger.execute(f"INSERT INTO {table} SELECT {values} FROM {sources}")
    ledger.commit()


def row(work, seconds, goal=None, processor=None):
    return work, *(
        f"{1000 * value:,.0f} ms" if value else "" for value in (median(seconds), max(seconds), processor, goal)
    )


def processor_seconds(node):
    return sum(psutil.Process(node.process.pid).cpu_times()[:2])


def pages(node, wet, count):
    def fetch(path):
        http.get(node.url + path, auth=("staff", PASSWORD)).raise_for_status()

    for work, path, goal in [
        ("The grader's list", "/list", 0.3),
        ("Search by part of a name", link("/search", q="muson ko"), 0.3),
        ("Search by patient ID", link("/search", q="P0000012"), 0.3),
        ("Search by accession number", link("/search", q=f"A{count // 2:08}"), 0.3),
        ("Search by UID", link("/search", q=wet), 0.3),
        ("A study's page", link("/study", uid=wet), 0.3),
        ("The node's page", "/", None),
        ("The audit trail", "/audit", None),
        ("Figures for 30 days", "/figures", None),
        ("Accuracy over a year", "/accuracy", None),
    ]:
        fetch(path)  # the first compiles the page's template
        before = processor_seconds(node)
        seconds = [timed(fetch, path) for _ in range(REPEATS)]
        yield row(work, seconds, goal, (processor_seconds(node) - before) / REPEATS)


def bscans(page, url):
    def show(jump):
        page.wait_for_timeout(200)
        return page.evaluate(SHOW_BSCAN, jump)

    page.goto(url)
    page.wait_for_selector("#sign button:enabled")
    yield row("The next B-scan of 97", [show(None) for _ in range(REPEATS)], 0.1)
    yield row("A distant B-scan", [show(4 * step) for step in range(REPEATS)])


def advice(node, page):
    """From the node's reply to the sender until the verdict is on the page."""

    def advise(image):
        node.send(image)
        sitting = page.locator(".sitting", has_text=image.PatientID)
        script = (
            "([id]) => document.querySelector('.sitting:has(.verdict:is(.good, .retake))')?.textContent.includes(id)"
        )
        seconds = timed(page.wait_for_function, script, arg=[image.PatientID], polling=20)
        assert sitting.locator(".verdict.good").count() == 1
        node.settle(900)
        return seconds

    def photograph(**attributes):
        return factory.as_jpeg(factory.photograph("L", cv2.resize(factory.fundus(), (3464, 3464)), **attributes))

    page.goto(f"{node.url}/camera?device=Chair")
    page.get_by_text("Waiting for an image").wait_for()
    for work, make in (("a 12-megapixel photograph", photograph), ("a volume of 97 B-scans", wet_volume)):
        images = (make(Manufacturer="Chair", PatientID=f"{make.__name__}-{number}") for number in range(5))
        yield row(f"The photographer's verdict on {work}", list(map(advise, images)), 2)


def measure(node, count):
    weights = analyse_originals(node)
    node.close()
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as ledger:
        multiply(ledger, weights, count - len(weights))
    node.start()
    node.wait_for_models()
    *_, wet = weights
    yield from pages(node, wet, count)
    with browser(webgl=False) as chromium:
        page = chromium.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        page.request.post(f"{node.url}/login", form={"name": "staff", "password": PASSWORD})
        yield from bscans(page, node.url + link("/study", uid=wet))
        yield from advice(node, page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200_000)
    count = parser.parse_args().studies
    console = {"users": [{"name": "staff", "password_hash": hashed(PASSWORD)}]}
    with scratch() as folder, closing(Pacs(free_port())) as pacs:
        settings = {"quiet_seconds": 5, "console": console, "graders": {"quality_percent": 0}}
        with closing(Node(folder, pacs.port, **settings)) as node:
            rows = list(measure(node, count))
            listed = sum(node.status()["listed"].values())
    note = f"{count:,} studies, {listed:,} of them on the list. {hardware()} Load average: {os.getloadavg()[1]:.1f}."
    write_table("console.md", "console", ("Work", "Median", "Slowest", "Processor time", "Goal"), rows, note)


if __name__ == "__main__":
    main()
