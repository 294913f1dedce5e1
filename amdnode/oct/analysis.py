"""One line scan or volume in; its quality, scores, layers, lesions and measurements out."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from amdnode.domain.arrays import Floats, Mask, Pixels, Point, between, resize
from amdnode.domain.evidence import Analysis, Call, Quality, Reading, Score
from amdnode.domain.images import Kind, OctScan
from amdnode.domain.lesions import ATROPHY, DETACHMENT, DRUSEN, FLUIDS, Lesion
from amdnode.nets.engine import Models
from amdnode.oct import elevations, macula, quality, staging
from amdnode.oct.fovea import SEEN, find_pit, place_fovea
from amdnode.oct.grid import Grid, grid_of
from amdnode.oct.layers import ATROPHY_BAND_PX, FOVEA, Trace, trace
from amdnode.oct.measurements import measure
from amdnode.oct.standardise import standardise

_ATROPHIC_FROM = 0.5
_NARROWEST_ATROPHY_MM = 0.25  # complete atrophy, by the Classification of Atrophy Meetings (Sadda et al. 2018)
_SQUEEZE_MM = 0.05  # the retina thins by about this much over a druse, which is no pit
# Loads this high are shown even if the classifier saw nothing: an elevation of 30 µm, or 150 pixels of fluid.
_PLAIN_DISEASE = {"amd": np.log1p(7.5 / 2), "oedema": np.log1p(150 / 50)}


def analyse_scan(
    scan: OctScan, models: Models, disc_diameter_um: float, earlier_fovea_mm: Point | None = None
) -> Analysis:
    """`earlier_fovea_mm` is the fovea's offset from the centre of the eye's last scan."""
    grid = grid_of(scan)
    traces, loads, per_frame = zip(*models.each(partial(_read, grid, models), scan.frames), strict=True)
    quality.require_retina(per_frame)
    readable = np.array(list(map(quality.is_readable, per_frame, traces, strict=True)))
    scores, contradicted = _stage(per_frame, loads, readable)

    parallel = scan.raster or len(traces) >= staging.DENSE_VOLUME
    neighbours = elevations.EN_FACE if parallel else elevations.ALONG_BSCANS
    lines = np.stack([one.lines for one in traces])
    atrophic = (
        _atrophic(traces, grid) & readable[:, None] & ("atrophy" in scores and scores["atrophy"].call > Call.ABSENT)
    )
    gaps = np.where(readable[:, None] & ~atrophic, [one.gap for one in traces], np.nan)
    resting = elevations.resting_gap(gaps)
    raised = elevations.heights(gaps, resting, neighbours) * _shown(scores, contradicted, "amd")
    is_detached = elevations.detached(raised, grid, neighbours, neovascular=scores["neovascular"].call is Call.PRESENT)
    heights: dict[Lesion, Floats] = {DRUSEN: raised * ~is_detached, DETACHMENT: raised * is_detached}
    wet = readable * _shown(scores, contradicted, "oedema")
    for number, lesion in enumerate(FLUIDS):
        heights[lesion] = np.array([one.fluid_heights[number] for one in traces]) * wet[:, None]
    if "atrophy" in scores:
        heights[ATROPHY] = atrophic * float(sum(ATROPHY_BAND_PX))

    traced = np.array([one.seen[0] & one.seen[1:].any(axis=0) for one in traces]) & readable[:, None]
    thickness_mm = np.where(traced, np.moveaxis(lines[:, 1:] - lines[:, :1], 1, 0), np.nan) * grid.row_mm
    swollen = Call.PRESENT in (scores["neovascular"].call, scores["oedema"].call)
    distorted = any(_shown(scores, contradicted, sign) for sign in ("oedema", "atrophy", "other") if sign in scores)
    pit = find_pit(thickness_mm[0] + np.minimum(raised * grid.row_mm, _SQUEEZE_MM), grid)
    likelihood = np.stack([one.probability(FOVEA) for one in traces]) * readable[:, None]
    centre, method = place_fovea(pit, likelihood, grid, earlier_fovea_mm, distorted=distorted)
    field = macula.field_around(centre, grid, readable, neighbours)
    outlines, outlined = _outline(scan, grid, traces, heights, lines[:, 2] - resting)
    measured = [measure(lesion, heights[lesion], field, disc_diameter_um / 1000) for lesion in outlined]

    total = len(traces) + scan.undecodable
    left_out = total - int(readable.sum())
    problem = quality.quality_problem(scan, left_out, total)
    off_macula = quality.macula_problem(per_frame, fovea_seen=method in SEEN, swollen=swollen or bool(pit))
    found, maps = (None, None)
    if not problem and not off_macula:
        found, maps = macula.describe(scan, field, (centre, method), thickness_mm, heights, distorted=distorted)
    if scores["neovascular"].call > scores["oedema"].call:
        del scores["oedema"]  # it means fluid with no sign of AMD, and its "absent" would read as a dry macula
    doubtful = left_out or any(frame["unreadable"].call is Call.UNSURE for frame in per_frame)
    placed = maps or (found and found.centre_point_um)
    notes = {
        "OCT: this line only; the rest of the macula was not scanned": total == 1,
        f"OCT: {left_out} of {total} B-scans could not be read and were left out": total > 1 and left_out,
        "OCT: no usable spacing; sizes for staging are estimated from the usual width of a scan": not grid.measured,
        "OCT: the fovea was not seen, so it is taken to lie at the scan's centre": placed and method == "centre",
        "OCT: the fovea was not seen, so it is placed as at the last visit": placed and method == "earlier_visit",
    }
    reading = Reading(
        Kind.OCT,
        scan.laterality,
        Quality.UNUSABLE if problem else Quality.BELOW_STANDARD if doubtful else Quality.USABLE,
        scores,
        quality_problem=problem,
        macula_problem=off_macula,
        contradicted=contradicted,
        spots=tuple(sorted((spot for _, spots in measured for spot in spots), key=lambda spot: spot.fovea_dd or 0)),
        findings=tuple(finding for finding, _ in measured),
        macula=found,
        bscans=(total, left_out),
        notes=tuple(note for note, applies in notes.items() if applies),
    )
    layers = _on_source(np.where(readable[:, None, None], lines, np.nan), grid, scan.frames[0].shape)
    return Analysis(reading, outlines, layers, maps)


def _read(grid: Grid, models: Models, frame: Pixels) -> tuple[Trace, dict[str, float], dict[str, Score]]:
    scan = standardise(frame, grid.shape)
    found = trace(scan, models["oct-segment"].maps)
    load = staging.lesion_load(found)
    classifier = models["oct-stage"]
    return found, load, classifier.scores(staging.stage_view(scan, found, classifier.input_size), load)


def _atrophic(traces: Sequence[Trace], grid: Grid) -> Mask:
    marked = np.stack([one.probability(ATROPHY.name) for one in traces]) > _ATROPHIC_FROM
    return elevations.run_lengths(marked) * grid.column_mm >= _NARROWEST_ATROPHY_MM


def _stage(
    per_frame: Sequence[dict[str, Score]], loads: Sequence[dict[str, float]], readable: Mask
) -> tuple[dict[str, Score], frozenset[str]]:
    """The scan's scores, and the signs that the classifier rules out although their lesions are plainly outlined."""
    scores = {
        sign: staging.pool(
            [frame[sign] for frame in per_frame], list(readable), [staging.is_outlined(lesion, one) for one in loads]
        )
        for sign, lesion in staging.LOAD_OF.items()
        if sign in per_frame[0]
    }
    if cases := [scores[sign] for sign in ("other", *staging.NAMED_OTHERS) if sign in scores]:
        scores["other"] = Score(max(one.probability for one in cases), max(one.call for one in cases))
    amd, neovascular = scores["amd"], scores["neovascular"]
    scores["amd"] = Score(max(amd.probability, neovascular.probability), amd.call)
    plain = {
        sign
        for sign, most in _PLAIN_DISEASE.items()
        if any(load[staging.LOAD_OF[sign]] > most for load in compress(loads, readable))
    }
    if amd.call is Call.PRESENT and ("oedema" in plain or scores["oedema"].call is Call.PRESENT):
        # Fluid in an eye with AMD is never just routine.
        neovascular = scores["neovascular"] = Score(neovascular.probability, max(neovascular.call, Call.UNSURE))
    return scores, frozenset(sign for sign in plain if max(scores[sign].call, neovascular.call) is Call.ABSENT)


def _shown(scores: dict[str, Score], contradicted: frozenset[str], sign: str) -> bool:
    return max(scores[sign].call, scores["neovascular"].call) > Call.ABSENT or sign in contradicted


def _outline(
    scan: OctScan, grid: Grid, traces: Sequence[Trace], heights: dict[Lesion, Floats], resting: Floats
) -> tuple[Pixels, list[Lesion]]:
    """The lesions on the source's own pixels, and those among them that fill at least one."""
    rows, columns = scan.frames[0].shape
    outlines = np.zeros((len(traces), rows, columns), np.uint8)
    outlined: list[Lesion] = []
    for lesion, height in heights.items():
        drawn = False
        for index in np.flatnonzero(height.any(axis=1)).tolist():
            if lesion in FLUIDS:
                pools = (traces[index].fluid == FLUIDS.index(lesion) + 1).astype(np.uint8) * 255
                band, mask = outlines[index], resize(pools, rows, columns) > 127
            else:
                floor = resting[index] if lesion is not ATROPHY else traces[index].lines[2] + ATROPHY_BAND_PX[1]
                edges = np.stack([floor - height[index], floor])
                top, bottom = np.rint(_on_source(edges[None], grid, (rows, columns))[0])
                first, last = np.clip((top.min(), bottom.max()), 0, rows).astype(int)
                band, mask = outlines[index, first:last], between(top - first, bottom - first, last - first)
            mask &= band == 0
            band[mask] = len(outlined) + 1
            drawn |= bool(mask.any())
        if drawn:
            outlined.append(lesion)
    return outlines, outlined


def _on_source(lines: Floats, grid: Grid, shape: tuple[int, ...]) -> Floats:
    stretched = np.stack([resize(frame.astype(np.float32), len(frame), shape[1]) for frame in lines])
    return (stretched + 0.5) * shape[0] / grid.shape[0] - 0.5
