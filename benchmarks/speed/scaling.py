"""Ten times the frames, the queue and the ledger's history; and how soon the quick commands answer."""

import sqlite3
from contextlib import closing
from statistics import median

from amdnode.node.ledger.database import FILE_NAME
from benchmarks.speed.serving import served
from benchmarks.speed.timing import REPEATS, row, timed
from testkit.tools import amdnode


def frames_and_queue(studies):
    line = studies.lines(1)
    with served() as node:
        tenth = node.median(studies.volume(25))
        yield row("250 B-scans", node.seconds(studies.volume(250)), "ten times 25", 10 * tenth)
        node.seconds(line)
        tenth = node.seconds(*[line] * 4)
        yield row("A queue of 40 line scans", node.seconds(*[line] * 40), "ten times 4", 10 * tenth)


def history(studies):
    line, tenth = studies.lines(1), {}
    with served() as node:
        node.seconds(line)
        status = ["status", "--config", node.node.config_file]
        yield row("--help", _command("--help"))
        yield row("status", _command(*status))
        for count in (5_000, 50_000):
            _repeat_first_study(node.node.data_dir / FILE_NAME, count)
            now = {"status": _command(*status), "A line scan": node.median(line)}
            for name, seconds in tenth.items():
                yield row(f"{name}, {count:,} studies in the ledger", now[name], "with a tenth of them", seconds)
            tenth = now


def _command(*arguments):
    return median(timed(amdnode, *arguments, check=True) for _ in range(REPEATS))


def _repeat_first_study(ledger, count):
    """Until the ledger holds `count`, each of another patient, delivered and purged."""
    study, revision = {"study_id": "n"}, {"revision_id": "n", "file": "NULL", "id": "10 * n + id"}
    changes = {
        "studies": ("id = 1", {"id": "n", "uid": "n", "patient_id": "n", "on_disk": "0", "listed": "NULL"}),
        "instances": ("study_id = 1", study | {"id": "NULL", "file": "NULL", "patient_id": "n"}),
        "revisions": ("id = 1", study | {"id": "n", "patient_id": "n"}),
        "results": ("revision_id = 1", revision),
        "deliveries": (
            "result_id IN (SELECT id FROM results WHERE revision_id = 1)",
            {"id": "NULL", "result_id": "10 * n + result_id"},
        ),
        "events": ("study_uid = (SELECT uid FROM studies WHERE id = 1)", {"id": "NULL", "study_uid": "n"}),
    }
    with closing(sqlite3.connect(ledger, timeout=30)) as connection, connection:
        (first,) = connection.execute("SELECT max(id) + 100 FROM results").fetchone()
        (last,) = connection.execute(f"SELECT {first + count - 1} - count(*) FROM studies").fetchone()
        numbers = f"WITH RECURSIVE numbers(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"
        for table, (which, changed) in changes.items():
            columns = [
                changed.get(name, f'"{name}"') for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")
            ]
            connection.execute(
                f"{numbers} INSERT INTO {table} SELECT {', '.join(columns)} FROM numbers, {table} WHERE {which}"
            )
