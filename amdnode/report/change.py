"""An eye's change over time as SR content."""

from collections.abc import Iterator

from highdicom import sr
from pydicom.sr.coding import Code

from amdnode.domain.visits import MEASURES
from amdnode.grading.change import Trend
from amdnode.grading.protocol import Protocol
from amdnode.report import codes
from amdnode.report.measurements import measurements


def differences(trend: Trend) -> list[sr.Measurement]:
    found = []
    for difference in trend.differences:
        name, (unit, yearly) = (
            codes.measure_code(difference.measure),
            codes.CHANGE_UNITS[MEASURES[difference.measure][1]],
        )
        values = (difference.before, difference.now, difference.now - difference.before, difference.per_year)
        for value, derivation in zip(values, codes.DERIVATIONS, strict=True):
            found += measurements(
                [(name, value, yearly if derivation is codes.DERIVATIONS[-1] else unit)], derivation=derivation
            )
    return found


def statements(trend: Trend, protocol: Protocol) -> Iterator[tuple[Code, str]]:
    for one in trend.earlier:
        use = "compared" if one is trend.since else f"not compared: {one.unlike}" if one.unlike else "alike"
        values = [f"{MEASURES[name][0]} {value:.4g} {MEASURES[name][1]}" for name, value in one.record.values.items()]
        grades = [f"{name} {grade}" for name, grade in one.record.grades.items()]
        yield (
            codes.PRIOR,
            "; ".join([f"{one.visit.taken:%Y-%m-%d}, study {one.visit.study_uid}", use, *grades, *values]),
        )
    if trend.course:
        yield codes.CHANGE, f"Fluid: {trend.course}"
    for stage in trend.stages:
        yield codes.CHANGE, f"{protocol.scales[stage.scale].title}: {stage.before} then, {stage.now} now"
    for difference in trend.differences:
        direction = "increased" if difference.now > difference.before else "decreased"
        verdict = direction if difference.beyond_repeatability else "no change beyond the method's repeatability"
        verdict = verdict if difference.limit is not None else "the method's repeatability is not known"
        yield codes.CHANGE, f"{MEASURES[difference.measure][0]}: {verdict}"
