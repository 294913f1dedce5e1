"""How long a clinic waits for a result: after the quiet time, behind a backlog, and behind a large study."""

import time
from datetime import date
from statistics import median

from benchmarks.speed.serving import REPORT, served
from benchmarks.speed.timing import row

_QUIET_SECONDS = 10  # a third of the default
_PAUSE_SECONDS = 3


def after_the_quiet_time(studies):
    works = {"four 12-megapixel photographs": studies.photographs("idrid-grades", 4), "a cube": studies.cube()}
    with served(_QUIET_SECONDS) as node:
        for name, images in works.items():
            uids, _, sent = node.send(images)
            yield row(f"From the end of the quiet time to the SR: {name}", node.seconds_since(sent, uids, REPORT))


def behind_others(studies):
    today, old = _taken(date.today(), studies.lines(1)), _taken(date(2020, 1, 1), studies.lines(1))
    photographs = _taken(date.today(), studies.photographs("odir", 300))
    with served() as node:
        node.seconds(photographs[:30])
        peak_for_30, alone = node.worker_peak_gigabytes(), ("alone", node.median(today))

        (large,), *_ = node.send(photographs)
        waits = []
        with node.further_peaks() as peaks:
            while not node.has(large):
                waits.append(node.seconds(today))
                time.sleep(_PAUSE_SECONDS)
        yield row("A line scan behind a study of 300 photographs: median", median(waits), *alone)
        yield row("The same: longest", max(waits), *alone)
        yield row("The worker's peak memory for those 300", node.worker_peak_gigabytes(), "for 30", peak_for_30, "GB")
        yield row("That of the process that builds their results", max(peaks), unit="GB")

        backlog, *_ = node.send(*[old] * 200)
        yield row("Today's line scan behind a backlog of 200 old ones", node.median(today), *alone)
        assert not node.has(backlog[-1]), "the backlog ran out"


def _taken(day, images):
    for image in images:
        image.StudyDate = image.ContentDate = f"{day:%Y%m%d}"
        image.AcquisitionDateTime = f"{day:%Y%m%d}000000"
    return images
