"""An image's measurements as SR content."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple

from highdicom import sr
from pydicom.sr.coding import Code

from amdnode.domain.evidence import Reading
from amdnode.domain.images import Kind
from amdnode.domain.lesions import Finding
from amdnode.domain.visits import MEASURES
from amdnode.grading.records import of_macula
from amdnode.report import codes

_LARGEST = (codes.LARGEST_DIAMETER, codes.LARGEST_HEIGHT, codes.LARGEST_SECTION, codes.LARGEST_VOLUME)


def of_finding(finding: Finding, reading: Reading) -> list[sr.Measurement]:
    estimate = codes.DISC_SCALE if reading.scaled_by_disc else codes.NOMINAL_SPACING
    method = estimate if reading.kind is Kind.PHOTOGRAPH else None
    values: list[tuple[Code, float | None, Code]] = [
        (codes.LESION_COUNT, finding.count, codes.UNITLESS),
        (codes.BSCAN_COUNT, finding.bscan_count, codes.UNITLESS),
        (codes.FIELD_SHARE, finding.field_percent, codes.PERCENT),
        (codes.AREA, finding.area_mm2, codes.MM2),
        (codes.VOLUME, finding.volume_mm3, codes.MM3),
    ]
    if finding.largest:
        values += zip(_LARGEST, astuple(finding.largest), (codes.UM, codes.UM, codes.MM2, codes.MM3), strict=True)
    found = measurements(values, method)
    for zone in finding.zones:
        values = [
            (codes.LESION_COUNT, zone.count, codes.UNITLESS),
            (codes.LARGEST_DIAMETER, zone.largest_diameter_um or None, codes.UM),
            (codes.AREA, zone.area_mm2, codes.MM2),
            (codes.VOLUME, zone.volume_mm3, codes.MM3),
        ]
        found += measurements(values, method, codes.ZONES[zone.name])
    return found


def of_scan(reading: Reading) -> list[sr.Measurement]:
    return measurements(_scan_measurements(reading))


def measurements(
    values: Iterable[tuple[Code, float | None, Code]],
    size_method: Code | None = None,
    site: Code | None = None,
    derivation: Code | None = None,
) -> list[sr.Measurement]:
    """From name, value and unit. What has no value is left out."""
    return [
        sr.Measurement(
            name,
            float(f"{value:.4g}"),
            unit,
            derivation=derivation,
            method=size_method if unit in (codes.MM2, codes.UM) else None,
            finding_sites=[sr.FindingSite(site)] if site else None,
        )
        for name, value, unit in values
        if value is not None
    ]


def _scan_measurements(reading: Reading) -> Iterator[tuple[Code, float | None, Code]]:
    yield from ((code, count, codes.UNITLESS) for code, count in zip(codes.BSCANS, reading.bscans or (), strict=False))
    if not (macula := reading.macula):
        return
    if macula.fovea_seen:
        yield from ((code, at + 1, codes.UNITLESS) for code, at in zip(codes.FOVEA_PLACE, macula.fovea, strict=True))
    yield codes.CENTRE_POINT, macula.centre_point_um, codes.UM
    yield from ((codes.SECTOR_THICKNESS[name], one.thickness_um, codes.UM) for name, one in macula.sectors.items())
    for name, value in of_macula(reading, macula).items():
        yield codes.measure_code(name), value, codes.CHANGE_UNITS[MEASURES[name][1]][0]
    if whole := macula.sectors.get("whole"):
        yield codes.TOTAL_VOLUME, whole.volume_mm3, codes.MM3
