"""Measured parts as tables. `measured` holds each part's results by operating point, the shipped one first."""

from collections import defaultdict
from functools import cache

from amdnode.evaluation import metrics
from amdnode.evaluation.referral_thresholds import SENSITIVITIES
from amdnode.evaluation.scoring import VISIT
from amdnode.evaluation.summary import gather, statistics
from benchmarks.accuracy.figures import EARLY_ODIR, JPEG_AIM, NAMES, REFERRALS, TABLES
from benchmarks.accuracy.stability import AS_JPEG


class Figure:
    """`value` is None where nothing was observed."""

    def __init__(self, statistic, observed, complement=False, percent=False):
        self.value, self._observed, self._is_share = None, observed, statistic is metrics.share
        self._percent = percent or self._is_share
        if observed and (found := metrics.estimate(statistic, observed)):
            self.value, *self._interval = (1 - x if complement else x for x in (found.value, *(found.interval or ())))

    def __str__(self):
        """The value, its 95% interval, and how many it rests on."""
        if self.value is None:
            return ""
        factor, digits, unit = (100, 1, "%") if self._percent else (1, 3, "")
        text = f"{factor * self.value:.{digits}f}{unit}"
        if self._interval:
            text += " ({} to {})".format(*(f"{factor * end:.{digits}f}" for end in sorted(self._interval)))
        return text + (", {:,} of {:,}".format(*self._counts()) if self._is_share else f", n = {len(self._observed):,}")

    def against(self, floor, target):
        """The cells of a row of the table of aims."""
        if self.value is None:
            return "not measured", floor, target, "MISSING"
        value, way = self._counts()[0] if isinstance(floor, int) else self.value, 1 if target >= floor else -1
        met = "target" if way * value >= way * target else "floor" if way * value >= way * floor else "MISSED"
        return self, floor, target, met

    def _counts(self):
        trials = int(sum(row[1] for _, row in self._observed))
        return round(self.value * trials), trials


class Tables:
    def __init__(self, kind, measured, changed_copies, points):
        self._kind, self._measured, self._copies, self._points = kind, measured, changed_copies, points
        self._observed, self._figure = cache(self._gather), cache(self._estimate)

    def for_the_manual(self):
        """By the name of its region, each table's header and rows."""
        prefix = self._kind.removesuffix("s")
        tables = {f"{prefix}-referrals": self._by_point("")}
        if self._kind == "photographs":
            tables |= {"photograph-patients": self._by_point(VISIT), "photograph-stability": self._stability()}
        return tables | {f"{prefix}-{name}": self._by_unit(lines) for name, lines in TABLES[self._kind].items()}

    def aims(self):
        lines = [*REFERRALS[self._kind], *(line for lines in TABLES[self._kind].values() for line in lines)]
        rows = [
            (line.title, _name(group), *self._cell(line, group, self._points[0]).against(*aim))
            for line in lines
            for group, aim in line.groups.items()
            if aim
        ]
        if self._kind == "photographs":
            rows.append(("Grades kept as JPEG 75", "a sample of the five", *self._kept(AS_JPEG)[0].against(*JPEG_AIM)))
        return ("Figure", "Dataset", "Eyes", "Floor", "Target", "Met"), rows

    def _by_point(self, unit):
        points = sorted(self._points, key=[*SENSITIVITIES, *self._points].index)
        rows = {}
        for line in REFERRALS[self._kind]:
            for group in line.groups:
                cells = [str(self._cell(line, group, point, unit)) for point in points]
                if any(cells):
                    rows[line.title, self._with_two_eyes(group, line) if unit else _name(group)] = cells
        names = [f"`{point}`{', as shipped' if point == self._points[0] else ''}" for point in points]
        header = ("Figure", "Dataset", *(names if points[1:] else ["Patients" if unit else "Eyes"]))
        return header, [(*key, *cells) for key, cells in rows.items()]

    def _by_unit(self, lines):
        rows = [
            (line.title, _name(group), *(str(self._cell(line, group, self._points[0], unit)) for unit in ("", VISIT)))
            for line in lines
            for group in line.groups
        ]
        columns = 4 if any(row[3] for row in rows) else 3
        return ("Figure", "Dataset", "Eyes", "Patients with two eyes")[:columns], [r[:columns] for r in rows if r[2]]

    def _stability(self):
        changes = dict.fromkeys(change for change, *_ in self._copies)
        return ("Change", "Every grade kept", "Referral kept"), [(change, *self._kept(change)) for change in changes]

    def _kept(self, change):
        own = [(patient, same) for name, patient, *same in self._copies if name == change]
        return [Figure(metrics.share, [(patient, (same[at], 1)) for patient, same in own]) for at in (0, 1)]

    def _with_two_eyes(self, group, line):
        observing = (part for part in group.split() if self._observed(part, self._points[0])[VISIT + line.figure])
        return ", ".join(observing)

    def _cell(self, line, group, point, unit=""):
        return self._figure(unit + line.figure, line.statistic, line.complement, group, point)

    def _estimate(self, figure, statistic, complement, group, point):
        ((_, usual),) = statistics(figure)
        return Figure(statistic or usual, self._observed(group, point)[figure], complement, percent=bool(statistic))

    def _gather(self, group, point):
        """A pooled group needs every one of its parts."""
        parts = ["odir"] if group == EARLY_ODIR else group.split()
        if not all(point in self._measured.get(part, ()) for part in parts):
            return defaultdict(list)
        results = [result for part in parts for result in self._measured[part][point]]
        if group == EARLY_ODIR:
            results = [result for result in results if int(result.case.rows[0].patient) < 2000]
        return gather(results, lambda _: ["all"]).get("all", defaultdict(list))


def _name(group):
    return NAMES.get(group) or ", ".join(group.split())
