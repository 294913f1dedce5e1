"""The DICOM objects and readings that tests are made of."""

from dataclasses import replace
from functools import cache
from io import BytesIO

import cv2
import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.sr.codedict import codes
from skimage import data

from amdnode.demo import dicom, phantom
from amdnode.domain.evidence import SIGNS, Call, Quality, Reading, Score
from amdnode.domain.images import Kind
from amdnode.domain.lesions import LESIONS, Spot
from amdnode.domain.results import StudyResult
from amdnode.domain.signed import SignedEye, SignedGrade
from amdnode.domain.visits import EyeRecord, Patient, Visit
from amdnode.fundus.field import find_field
from amdnode.ingest.study import StudyReader
from amdnode.report.common import new_uid

IDENTIFIERS = {
    "PatientName": "Zyxwv^Qponm",
    "PatientID": "ID-90817263",
    "PatientBirthDate": "19470623",
    "AccessionNumber": "ACC-55443322",
}
PROBABILITIES = {Call.ABSENT: 0.01, Call.UNSURE: 0.1, Call.PRESENT: 0.95}


def study(**changes):
    return dicom.new_study("Test") | IDENTIFIERS | changes


def clear_retina(side_px):
    """A real fundus without its few faint dots, which would put it near the threshold for retinopathy."""
    return cv2.resize(cv2.medianBlur(data.retina(), 9), (side_px, side_px), interpolation=cv2.INTER_AREA)


@cache
def fundus(side="L"):
    pixels = clear_retina(700)
    return pixels if side == "L" else pixels[:, ::-1].copy()


@cache
def drusen_volume(bscans=5):
    return phantom.synthetic_volume(bscans)


def photograph(side="L", pixels=None, **attributes):
    attributes = study(ImageLaterality=side) | attributes
    return dicom.photograph(fundus(side or "L") if pixels is None else pixels, **attributes)


def scan(frames=None, spacing=phantom.SPACING_MM, **attributes):
    attributes = study(ImageLaterality="R") | attributes
    return dicom.oct_scan(drusen_volume() if frames is None else frames, spacing, **attributes)


def single_bscans(frames, spacing=phantom.SPACING_MM, **attributes):
    """A volume as one instance a B-scan."""
    attributes = study(SeriesInstanceUID=new_uid(), FrameOfReferenceUID=new_uid()) | attributes
    instances = [scan(frame[None], spacing, InstanceNumber=n + 1, **attributes) for n, frame in enumerate(frames)]
    for index, instance in enumerate(instances if spacing else []):
        place(instance, 0, [0, 0, index * spacing[0]])
    return instances


def place(image, frame, position):
    image.PerFrameFunctionalGroupsSequence[frame].PlanePositionSequence[0].ImagePositionPatient = position


def locate(image, localizer_uid, lines):
    """As Topcon writes it: empty positions, and each B-scan's ends on a photograph as row, column, row, column."""
    for frame, line in enumerate(lines):
        place(image, frame, None)
        location = item(ReferencedSOPInstanceUID=localizer_uid, ReferenceCoordinates=list(line))
        image.PerFrameFunctionalGroupsSequence[frame].OphthalmicFrameLocationSequence = [location]


@cache
def _macula(drusen, pools):
    return phantom.synthetic_volume(11, drusen, pools, 0.6)


def macula(drusen=(), pools=(), **attributes):
    """A coarse raster over the whole ETDRS grid."""
    return scan(_macula(drusen, pools), (0.6, *phantom.SPACING_MM[1:]), **attributes)


def line(**attributes):
    """The quickest study that gets a grade."""
    return scan(drusen_volume()[2:3], **attributes)


def record(grades=None, fluid=None, confidence=0.9, **changes):
    grades = {"amd": "none"} if grades is None else grades
    alike = {"laterality": "R", "technique": "OCT volume", "device": "a", "models": "1", "protocol": "1", "values": {}}
    return EyeRecord(grades=grades, confidence=dict.fromkeys(grades, confidence), fluid=fluid, **alike | changes)


def visit(day, *records, uid=None, **patient):
    patient = Patient(**{"id": "1", "issuer": "", "birth_date": "1950-01-01"} | patient)
    return Visit(
        study_uid=uid or day, patient=patient, taken=day, source=("1", "2", "3"), records=records or (record(),)
    )


def signature(grades, referral="routine", side="R", **changes):
    eyes = (SignedEye(laterality=side, grades=grades, referral=referral),)
    fields = {"version": 1, "revision": 1, "grader": "grader", "signed": "2026-03-02T09:30:00Z", "eyes": eyes}
    return SignedGrade(**fields | changes)


def result(referral="none", **changes):
    empty = {"study_instance_uid": "1.1", "eyes": [], "declined": [], "revision": 1, "notes": [], "made_by": {}}
    return StudyResult(referral=referral, disclaimer="", **empty | changes)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def as_jpeg(image, photometric="YBR_FULL_422", **options):
    stream = BytesIO()
    Image.fromarray(image.pixel_array).save(stream, "JPEG", quality=95, **options)
    return with_stream(image, stream.getvalue(), uid.JPEGBaseline8Bit, photometric)


def with_stream(image, stream, syntax=uid.JPEGBaseline8Bit, photometric=None):
    image.PixelData = encapsulate([stream] * image.get("NumberOfFrames", 1))
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = syntax
    image.PhotometricInterpretation = photometric or image.PhotometricInterpretation
    return image


def save(folder, *images):
    paths = [folder / f"{new_uid()}.dcm" for _ in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def ingest(paths):
    reader = StudyReader(paths, {}, lambda _: None)
    return list(reader.acquisitions()), reader


def numbered_frames(count, rows=256, columns=256):
    """Frames that can be told apart by their grey level."""
    return np.arange(10, 10 + count, dtype=np.uint8)[:, None, None] * np.ones((rows, columns), np.uint8)


def spots(lesion, diameter_um=150, fovea_dd=1.5, count=1, quadrant="superior nasal", **more):
    kind = next(one for one in LESIONS if one.name == lesion)
    return (Spot(kind, diameter_um, np.pi * (diameter_um / 2000) ** 2, fovea_dd, quadrant, **more),) * count


@cache
def painted(side="L", dark=(), yellow=()):
    """The healthy fundus at 1400 pixels, with spots given as x, y and radius."""
    pixels = clear_retina(1400).astype(np.float32)
    pixels = pixels if side == "L" else pixels[:, ::-1]
    for spots, tint, softness in ((dark, (-0.18, -0.42, -0.3), 1.5), (yellow, (0.13, 0.42, 0.1), 2.5)):
        layer = np.zeros(pixels.shape[:2], np.float32)
        for x, y, radius in spots:
            cv2.circle(layer, (x, y), radius, 1, -1)
        pixels = pixels * (1 + cv2.GaussianBlur(layer, (0, 0), softness)[..., None] * tint)
    return np.clip(pixels, 0, 255).astype(np.uint8)


def with_atrophy(pixels, rng, tint=(0.14, 0.32, 0.3)):
    """One to three merging pale lobes near the middle, with choroidal vessels showing through; and their outline."""
    field, shape = find_field(pixels), pixels.shape[:2]
    size, patch, vessels = field.diameter_px, np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    centre = np.array(shape[::-1]) / 2 + size * rng.uniform(-0.07, 0.07, 2)
    for _ in range(rng.integers(1, 4)):
        lobe = centre + size * rng.uniform(-0.04, 0.04, 2), size * rng.uniform(0.05, 0.13, 2), rng.uniform(0, 180)
        cv2.ellipse(patch, lobe, 1, -1)
    for _ in range(14):
        path = centre + size * (rng.uniform(-0.1, 0.1, 2) + rng.normal(0, 0.015, (6, 2)).cumsum(axis=0))
        cv2.polylines(vessels, [path.astype(np.int32)], False, 1, max(1, round(size / 250)))
    share = cv2.GaussianBlur(patch * (1 - 0.6 * vessels), (0, 0), size / 450)[..., None] * rng.uniform(0.6, 1.2)
    return np.clip(pixels * (1 + share * tint), 0, 255).astype(np.uint8), patch > 0


def reading(kind=Kind.PHOTOGRAPH, side="R", present=(), unsure=(), lacking=(), probabilities=None, **changes):
    """`lacking` are signs that the bundle does not have, and `probabilities` those other than the usual."""
    calls = dict.fromkeys(SIGNS[kind], Call.ABSENT) | dict.fromkeys(unsure, Call.UNSURE)
    calls |= dict.fromkeys(present, Call.PRESENT)
    scores = {
        sign: Score((probabilities or {}).get(sign, PROBABILITIES[call]), call)
        for sign, call in calls.items()
        if sign not in lacking
    }
    quality = Quality.UNUSABLE if changes.get("quality_problem") else Quality.USABLE
    return replace(Reading(kind, side, quality, scores), **changes)


def content(report):
    """An SR as {group title: {concept: [values]}}."""
    groups = {}
    for group in report.ContentSequence[-1].ContentSequence:
        values = {}
        for entry in group.ContentSequence:
            if entry.ValueType == "CODE":
                value = entry.ConceptCodeSequence[0].CodeMeaning
            elif entry.ValueType == "NUM":
                value = float(entry.MeasuredValueSequence[0].NumericValue)
            else:
                value = entry.get("TextValue") or entry.get("UID") or entry.ReferencedSOPSequence[0]
            values.setdefault(entry.ConceptNameCodeSequence[0].CodeMeaning, []).append(value)
        groups[values["Tracking Identifier"][0]] = values
    return groups


def drawn_seg(image, masks, algorithm="MANUAL", frame=None, kind="BINARY", **attributes):
    """As a viewer saves it: masks by label, on one frame of the image."""
    source = item(SOPClassUID=uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage, NumberOfFrames=1, Modality="OT")
    for keyword in (
        *IDENTIFIERS,
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "SOPInstanceUID",
        "StudyDate",
        "StudyTime",
        "StudyID",
    ):
        setattr(source, keyword, image.get(keyword))
    source.PatientSex, (source.Rows, source.Columns) = None, next(iter(masks.values())).shape
    source.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=hd.PixelMeasuresSequence((1, 1), 1))]
    source.PerFrameFunctionalGroupsSequence = [Dataset()]
    tool = hd.AlgorithmIdentificationSequence("brush", codes.DCM.ManualProcessing, "1")
    segments = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, algorithm, tool)
        for number, label in enumerate(masks, 1)
    ]
    planes = np.stack(list(masks.values()), axis=-1)[None].astype(np.uint8)
    seg = hd.seg.Segmentation([source], planes, kind, segments, new_uid(), 1, new_uid(), 1, "Viewer", "V", "1", "1")
    for groups in seg.PerFrameFunctionalGroupsSequence if frame else ():
        groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = frame
    seg.update(attributes)
    return seg


def angiogram(photograph, rng):
    """A stand-in, and the transform to it: other channels' contrast, mostly inverted, with a leak, blur and noise."""
    rows, columns = photograph.shape[:2]
    zoom = 768 / rows * np.exp(rng.uniform(-0.25, 0.35))
    matrix = cv2.getRotationMatrix2D((columns / 2, rows / 2), rng.uniform(-25, 25), zoom)
    matrix[:, 2] += 400 - np.array([columns, rows]) / 2 + rng.uniform(-90, 90, 2)
    grey = cv2.GaussianBlur(photograph @ np.float32([0.4, 0.6, 0]) / 255, (0, 0), 0.9 / zoom)
    grey = cv2.warpAffine(grey, matrix, (800, 800))
    y, x = np.indices(grey.shape)
    lit = (grey > 0.05) & (np.hypot(x - 400, y - 400) < 390)
    dyed = np.clip(1 - grey / max(grey.max(), 0.1) if rng.random() < 0.7 else grey, 0, 1) ** rng.uniform(0.7, 1.6)
    leak = 0.5 * np.exp(-((np.hypot(x - rng.uniform(300, 500), y - rng.uniform(300, 500)) / 70) ** 4))
    shaded = 0.12 + 0.7 * dyed * (0.7 + 0.3 * x / 800) + leak + rng.normal(0, 0.015, grey.shape)
    return (255 * np.clip(shaded, 0, 1) * lit).astype(np.uint8), matrix


def misfit(back, there, photograph):
    """How far two transforms leave the corners of the photograph's middle, as a share of its height."""
    corners = np.array([[(x, y) for x in (0.3, 0.7) for y in (0.3, 0.7)]]) * photograph.shape[1::-1]
    return np.linalg.norm(cv2.transform(cv2.transform(corners, there), back) - corners, axis=2).max() / len(photograph)
