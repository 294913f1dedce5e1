"""An eye's readings as the record that later studies are compared with."""

import hashlib
from collections.abc import Mapping, Sequence

from amdnode.domain.evidence import Call, Macula, Reading
from amdnode.domain.images import Kind
from amdnode.domain.lesions import ATROPHY, DETACHMENT, DIABETIC, DRUSEN, FLUIDS, MACULA_DD, Lesion
from amdnode.domain.referral import Referral
from amdnode.domain.visits import MEASURES, EyeRecord, Technique
from amdnode.grading.protocol import Protocol
from amdnode.grading.rules import Verdict, combine


def technique(reading: Reading) -> Technique:
    if reading.kind is Kind.PHOTOGRAPH:
        return "photograph"
    return "OCT volume" if reading.macula and reading.macula.sectors else "OCT lines"


def record(
    images: Sequence[tuple[Reading, dict[str, Verdict]]], device: str, models: Mapping[str, str], protocol: Protocol
) -> EyeRecord:
    """The images are of one eye, technique and device. Together they give the grades; the best gives the figures."""
    verdicts = {
        name: combine(found, scale)
        for name, scale in protocol.scales.items()
        if (found := [own[name] for _, own in images if name in own])
    }
    best, own = max(images, key=lambda image: (not image[0].macula_problem, image[0].quality))
    family = "fundus" if best.kind is Kind.PHOTOGRAPH else "oct"
    used = sorted(identity for name, identity in models.items() if name.startswith(family))
    fluids = {reading.fluid_state for reading, _ in images}
    return EyeRecord(
        laterality=best.laterality,
        technique=technique(best),
        device=device,
        models=hashlib.sha256(repr(used).encode()).hexdigest()[:16],
        protocol=protocol.identity,
        grades={name: verdict.grade.grade for name, verdict in verdicts.items() if verdict.grade},
        confidence={name: round(verdict.confidence, 4) for name, verdict in verdicts.items() if verdict.confidence},
        fluid=True if "present" in fluids else False if fluids - {None} == {"none"} else None,
        values={name: float(f"{value:.5g}") for name, value in measured(best, own).items()},
        withheld={name: v.seen.grade for name, v in verdicts.items() if v.seen and v.seen != v.grade} or None,
        fovea_offset_mm=best.macula.fovea_offset_mm if best.macula and best.macula.fovea_seen else None,
        urgent=tuple(name for name, verdict in verdicts.items() if verdict.supported is Referral.URGENT),
    )


def measured(reading: Reading, verdicts: Mapping[str, Verdict]) -> dict[str, float]:
    """On a photograph a disease in doubt has no lesions, only suspicious areas, so it has no area either."""
    if reading.quality_problem or reading.macula_problem or reading.side_problem:
        return {}
    return _outlined(reading, verdicts) | (of_macula(reading, reading.macula) if reading.macula else {})


def of_macula(reading: Reading, macula: Macula) -> dict[str, float]:
    found = {
        "central_subfield_bm_um": macula.central_subfield_bm_um,
        "centre_point_bm_um": None if macula.central_subfield_bm_um else macula.centre_point_bm_um,
        "atrophy_fovea_mm": macula.atrophy_fovea_mm,
    }
    for lesion, circles in macula.fluid_nl.items():
        found |= {f"{lesion}_{circle.removeprefix('central_')}_nl": volume for circle, volume in circles.items()}
    if "atrophy" in reading.scores and "central_5mm" in macula.zones and reading.call("atrophy") is not Call.UNSURE:
        area = sum(one.area_mm2 or 0 for one in reading.findings if one.lesion is ATROPHY)
        found |= {"atrophy_area_mm2": area, "atrophy_root_mm": area**0.5}
    return {name: value for name in MEASURES if (value := found.get(name)) is not None}


def _outlined(reading: Reading, verdicts: Mapping[str, Verdict]) -> dict[str, float]:
    if reading.kind is Kind.PHOTOGRAPH:
        areas = (("drusen_area_mm2", "amd", (DRUSEN,)), ("lesion_area_mm2", "retinopathy", DIABETIC))
        settled = {name for name, v in verdicts.items() if v.grade and (v.seen or not v.possible)}
        return {name: _macular_area(reading, kinds) for name, scale, kinds in areas if scale in settled}
    if not (macula := reading.macula) or "centre" not in macula.sectors:
        return {"centre_point_um": macula.centre_point_um} if macula and macula.centre_point_um else {}
    found = {"central_thickness_um": macula.sectors["centre"].thickness_um}
    if "central_5mm" in macula.zones:
        zones = [zone for finding in reading.findings for zone in finding.zones if zone.name == "central_5mm"]
        if reading.call("neovascular") is Call.ABSENT:  # or else its wider drusen may count as detachments
            found["drusen_volume_mm3"] = sum(zone.volume_mm3 or 0 for zone in zones)
        for name, kinds in (("detachment_volume_mm3", (DETACHMENT,)), ("fluid_volume_mm3", FLUIDS)):
            found[name] = sum(one.volume_mm3 or 0 for one in reading.findings if one.lesion in kinds)
    return found


def _macular_area(reading: Reading, kinds: Sequence[Lesion]) -> float:
    """The macula is what two visits' fields have in common."""
    return sum(s.area_mm2 or 0 for s in reading.spots if s.lesion in kinds and (s.fovea_dd or 0) <= MACULA_DD)
