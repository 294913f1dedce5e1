"""Which of an eye's images a reader is shown, and their main measurements in words."""

from collections.abc import Iterator
from datetime import date

from amdnode.domain.images import Kind
from amdnode.domain.lesions import DRUSEN, LESIONS
from amdnode.domain.referral import Referral
from amdnode.domain.results import ChangeResult, EyeResult, FindingResult, ImageResult
from amdnode.domain.visits import MEASURES

FOVEA_METHODS = {
    "pit": "at the foveal pit",
    "learnt": "by the model, as no pit was seen",
    "earlier_visit": "as at the last visit",
    "centre": "taken to be the scan's centre",
}
_QUALITIES = ("unusable", "below_standard", "usable")


def figure(value: float, sign: str = "") -> str:
    """Three decimals at most, and no more digits than the methods can vouch for."""
    size = abs(value)
    return f"{value:{sign}.{0 if size >= 10 or not value else 2 if size >= 0.1 else 3}f}"


def shown_image(eye: EyeResult, kind: Kind) -> ImageResult | None:
    """The image of this kind that matters most, and among equals the best."""

    def weight(image: ImageResult) -> tuple[int, ...]:
        quality, lesions = _QUALITIES.index(image.quality), len(image.lesions or image.findings)
        return Referral.named(image.referral), not image.quality_problems, bool(image.etdrs), quality, lesions

    return max((image for image in eye.images if image.kind == kind.value), key=weight, default=None)


def legend_of(finding: FindingResult) -> tuple[str, tuple[int, int, int]]:
    """Its label and colour. Only a site's own lesions carry theirs."""
    if not finding.label and (lesion := next((one for one in LESIONS if one.name == finding.lesion), None)):
        return lesion.label, lesion.rgb
    return finding.label or finding.lesion, finding.rgb or (255, 255, 255)


def measurement_rows(eye: EyeResult) -> Iterator[tuple[str, str]]:
    for image in filter(None, (shown_image(eye, kind) for kind in Kind)):
        about = "about " if image.kind == "photograph" else ""
        for name, value in (image.values or _thickness(image)).items():
            if value or name == "atrophy_fovea_mm":
                yield MEASURES[name][0], f"{about}{figure(value)} {MEASURES[name][1]}"
        yield from _photograph_rows(image) if image.kind == "photograph" else _scan_rows(image)
    for change in eye.change:
        if change.course and (since := compared_with(change)):
            yield f"Fluid since {since}", change.course


def compared_with(change: ChangeResult) -> date | None:
    return next((one.date for one in change.earlier if one.study_instance_uid == change.since), None)


def _thickness(image: ImageResult) -> dict[str, float]:
    """What the results of earlier releases hold."""
    if image.etdrs and "centre" in image.etdrs:
        return {"central_thickness_um": image.etdrs["centre"].thickness_um}
    return {"centre_point_um": image.centre_point_um or 0}


def _photograph_rows(image: ImageResult) -> Iterator[tuple[str, str]]:
    for found in image.findings:
        if found.lesion != DRUSEN.name:
            yield f"{legend_of(found)[0]}, count", str(found.count)
        for zone in found.zones or ():
            if zone.name == "macula" and zone.count:
                yield "Largest druse in the macula", f"about {zone.largest_diameter_um:.0f} µm"


def _scan_rows(image: ImageResult) -> Iterator[tuple[str, str]]:
    if image.fluid:
        yield "Fluid", image.fluid
    if image.fovea and image.fovea.method:
        yield "Fovea placed", FOVEA_METHODS[image.fovea.method]
    for found in image.findings:
        if (largest := found.largest) and largest.diameter_um >= 1:
            height = f", {largest.height_um:.0f} high" if largest.height_um else ""
            yield f"{legend_of(found)[0]}, largest", f"{largest.diameter_um:.0f} µm wide{height}"
        for zone in found.zones or ():
            if found.lesion == DRUSEN.name and zone.name == "central_3mm" and zone.volume_mm3:
                yield "Drusen volume in the central 3 mm", f"{figure(zone.volume_mm3)} mm³"
