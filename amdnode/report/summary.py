"""A study's outcome as its result: plain values, rounded."""

from dataclasses import asdict
from typing import Any

from amdnode.domain.evidence import Reading
from amdnode.domain.lesions import LESIONS, Finding, Spot
from amdnode.domain.referral import Reason, Referral
from amdnode.domain.results import StudyResult
from amdnode.grading.change import Trend
from amdnode.grading.eyes import Eye
from amdnode.grading.records import measured
from amdnode.grading.rules import Verdict
from amdnode.report.common import DISCLAIMER
from amdnode.report.outcome import ImageOutcome, Outcome


def summarise(outcome: Outcome) -> StudyResult:
    edition, risk = outcome.edition, outcome.simplified_score
    fields = {
        "study_instance_uid": edition.subject.study_uid,
        "referral": str(outcome.referral),
        "eyes": [_eye(eye, outcome) for eye in outcome.eyes],
        "simplified_score": risk,
        "declined": outcome.declined,
        "revision": edition.revision,
        "notes": outcome.notes,
        "made_by": edition.made_by,
        "disclaimer": DISCLAIMER,
        "reasons": list(map(_reason, outcome.reasons)),
    }
    return StudyResult.model_validate(fields)


def _reason(reason: Reason) -> dict[str, str]:
    return {"text": reason.text, "referral": str(reason.referral)}


def _eye(eye: Eye, outcome: Outcome) -> dict[str, Any]:
    def probability(sign: str) -> float | None:
        return round(eye.scores[sign].probability, 6) if sign in eye.scores else None

    def rule(verdict: Verdict) -> dict[str, Any] | None:
        if not (grounds := verdict.grounds):
            return None
        rows = list(grounds.rows) if grounds.reading.landmarks else []  # only photographs list their lesions
        return {"name": grounds.rule.name, "image": outcome.image_number(eye, grounds), "lesions": rows}

    extras: dict[str, dict[str, Any]] = {
        "amd": {"neovascular": eye.neovascular, "neovascular_score": probability("neovascular"), "form": eye.amd_form},
        "retinopathy": {"referable_score": probability("referable")},
    }
    scales = {
        name: {
            "grade": verdict.grade.grade if verdict.grade else None,
            "score": probability(outcome.edition.protocol.scales[name].sign),
            **extras.get(name, {}),
            "confidence": verdict.confidence and round(verdict.confidence, 4),
            "rule": rule(verdict),
            "abstain": list(verdict.abstain),
            "title": outcome.edition.protocol.scales[name].title,
            "meaning": verdict.grade.meaning if verdict.grade else None,
            "referral": str(verdict.supported),
            "abnormal": bool(verdict.seen),
            "possible": verdict.possible.grade if verdict.possible else None,
        }
        for name, verdict in eye.verdicts.items()
    }
    return {
        "laterality": eye.laterality,
        "referral": str(eye.referral),
        "quality": eye.quality.name.lower(),
        **scales,
        "other_score": probability("other"),
        "review_reasons": list(eye.concerns),
        "notes": list(eye.notes),
        "not_assessed": list(eye.not_assessed),
        "images": [_image(image) for image in outcome.images_of(eye)],
        "change": [_trend(trend) for trend in outcome.trends.get(eye.laterality, ())],
        "reasons": list(map(_reason, eye.reasons)),
        "sign_scores": {sign: probability(sign) for sign in sorted(eye.scores)},
        "clinical": eye.clinical and eye.clinical.model_copy(update={"patient": None}),
    }


def _trend(trend: Trend) -> dict[str, Any]:
    earlier = [
        {"study_instance_uid": one.visit.study_uid, "date": f"{one.visit.taken:%Y-%m-%d}", "not_compared": one.unlike}
        | one.record.model_dump(include={"technique", "grades", "fluid", "values"})
        | {"signed": bool(one.visit.signed and one.visit.signed.eye(one.record.laterality))}
        for one in trend.earlier
    ]
    return {
        "technique": trend.technique,
        "earlier": earlier,
        "since": trend.since and trend.since.visit.study_uid,
        "stages": trend.stages,
        "differences": _rounded([asdict(difference) for difference in trend.differences]),
        "new_fluid": trend.new_fluid,
        "course": trend.course,
        "date": trend.taken.date(),
        **trend.record.model_dump(include={"grades", "fluid", "values"}),
    }


def _image(image: ImageOutcome) -> dict[str, Any]:
    reading, verdicts = image.reading, image.verdicts.values()
    return {
        "kind": reading.kind.value,
        "device": image.sources[0].device,
        "sop_instance_uids": [source.uid for source in image.sources],
        "quality": reading.quality.name.lower(),
        "quality_problems": [problem for problem in (reading.quality_problem, reading.macula_problem) if problem],
        "grades": {name: verdict.grade.grade if verdict.grade else None for name, verdict in image.verdicts.items()},
        "findings": [_finding(finding) for finding in reading.findings],
        "referral": str(max((max(one.supported, one.suspected) for one in verdicts), default=Referral.NONE)),
        "values": _rounded(measured(reading, image.verdicts)),
        "fluid": reading.fluid_state,
        "key_bscan": image.key_bscan,
        "key_frame": image.key_frame or None,
        **_photograph(reading),
        **_scan(reading),
    }


def _scan(reading: Reading) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if reading.bscans:
        found["bscans"] = dict(zip(("sent", "left_out"), reading.bscans, strict=True))
    if macula := reading.macula:
        method = "centre" if macula.fovea_method == "pit" and not macula.fovea_seen else macula.fovea_method
        place = _rounded({"column": macula.fovea[0], "bscan": macula.fovea[1]}, 1)
        found["fovea"] = place | {"seen": macula.fovea_seen, "method": method}
        if macula.centre_point_um is not None:
            found["centre_point_um"] = round(macula.centre_point_um, 1)
        if macula.sectors:
            found["etdrs"] = _rounded({name: asdict(sector) for name, sector in macula.sectors.items()}, 3)
    return found


def _photograph(reading: Reading) -> dict[str, Any]:
    if not (landmarks := reading.landmarks):
        return {}
    disc = {"centre": landmarks.disc_centre, "diameter_px": landmarks.disc_diameter_px}
    return {
        "fovea": _rounded({"centre": landmarks.fovea, "seen": landmarks.fovea_seen}, 1),
        "disc": _rounded(disc | {"seen": bool(landmarks.disc_outline)}, 1),
        "sizes_estimated_from": "disc" if reading.scaled_by_disc else "pixel_spacing",
        "dirt_spots": reading.dirt_spots,
        "lesions": [_spot(number, spot) for number, spot in enumerate(reading.spots, 1)],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    fields = asdict(finding)
    if finding.lesion not in LESIONS:
        fields |= {"label": finding.lesion.label, "rgb": finding.lesion.rgb}
    return _rounded(fields | {"lesion": finding.lesion.name, "zones": fields["zones"] or None})


def _spot(number: int, spot: Spot) -> dict[str, Any]:
    return {
        "number": number,
        "lesion": spot.lesion.name,
        "diameter_um": round(spot.diameter_um, 1),
        "area_mm2": _rounded(spot.area_mm2),
        "fovea_dd": _rounded(spot.fovea_dd, 3),
        "quadrant": spot.quadrant,
        "centre": _rounded(spot.centre, 1),
    }


def _rounded(value: Any, digits: int = 6) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item, digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item, digits) for item in value]
    return round(float(value), digits) if isinstance(value, float) else value
