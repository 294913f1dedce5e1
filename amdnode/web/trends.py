"""A patient's measurements over their visits, laid out as small charts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date

from amdnode.domain.images import Laterality
from amdnode.domain.visits import MEASURES, EyeRecord, Visit


@dataclass(frozen=True)
class Point:
    x: float  # 0 to 100, from the first day to the last
    y: float  # 0 to 100, from the top
    day: date
    value: float
    unlike: str | None  # why it cannot be set against the open study's
    is_open: bool


@dataclass(frozen=True)
class Chart:
    laterality: Laterality
    title: str
    unit: str
    points: list[Point]
    injections: list[float]  # as x


def charts(visits: Iterable[Visit], study_uid: str, injections: Mapping[Laterality, Iterable[date]]) -> list[Chart]:
    """One for each eye, technique and measurement that was taken more than once. `visits` are oldest first."""
    series: dict[tuple[Laterality, str, str], list[tuple[Visit, EyeRecord]]] = defaultdict(list)
    for visit in visits:
        for record in visit.records:
            for measure in record.values.keys() & MEASURES.keys():
                if record.laterality:  # eyes of unknown side may not be the same eye
                    series[record.laterality, record.technique, measure].append((visit, record))
    return [
        _chart(side, measure, found, study_uid, injections.get(side, ()))
        for (side, _, measure), found in sorted(series.items(), key=lambda item: (item[0][0] != "R", item[0]))
        if len(found) > 1 and any(record.values[measure] for _, record in found)
    ]


def _chart(
    side: Laterality, measure: str, found: list[tuple[Visit, EyeRecord]], study_uid: str, injections: Iterable[date]
) -> Chart:
    first, last = found[0][0].taken.date(), found[-1][0].taken.date()
    highest = max(record.values[measure] for _, record in found)
    reference = next((record for visit, record in found if visit.study_uid == study_uid), found[-1][1])

    def x(day: date) -> float:
        return 100 * (day - first).days / max((last - first).days, 1)

    points = [
        Point(
            x(visit.taken.date()),
            100 * (1 - record.values[measure] / highest),
            visit.taken.date(),
            record.values[measure],
            record.unlike(reference),
            visit.study_uid == study_uid,
        )
        for visit, record in found
    ]
    return Chart(side, *MEASURES[measure], points, [x(day) for day in injections if first <= day <= last])
