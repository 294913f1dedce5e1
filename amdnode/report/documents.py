"""For viewers that show neither SEG nor SR: the page as Encapsulated PDF, the pictures as Secondary Capture."""

from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import cv2
import highdicom as hd
import numpy as np
from pydicom import Dataset, uid

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import EYE_NAMES, Kind
from amdnode.domain.results import StudyResult
from amdnode.report import codes
from amdnode.report.common import DISCLAIMER, Edition, new_uid, reference
from amdnode.report.figures import shown_image
from amdnode.report.outcome import ImageOutcome, Outcome
from amdnode.report.page.layout import render
from amdnode.report.page.stored import earlier_name, picture_key, to_jpeg
from amdnode.report.parts import Failures
from amdnode.report.pictures import MAPS
from amdnode.report.wording import StudyWording

type PicturesOf = Callable[[ImageOutcome], dict[str, Pixels]]
_PAGE_SERIES, _PICTURE_SERIES = 98, 99
_LINE_PX = 17


def page_pictures(result: StudyResult, outcome: Outcome, pictures_of: PicturesOf) -> dict[str, bytes]:
    """Of the images that the page shows, and of each eye's last scan."""
    images = {image.sources[0].uid: image for image in outcome.images}
    pictures: dict[str, bytes] = {}
    for eye in result.eyes:
        for image in filter(None, (shown_image(eye, kind) for kind in Kind)):
            drawn = pictures_of(images[image.sop_instance_uids[0]])
            pictures |= {picture_key(image, name): to_jpeg(picture) for name, picture in drawn.items()}
        earlier = [one for trend in outcome.trends.get(eye.laterality, ()) for one in trend.earlier]
        scans = [one for one in earlier if one.record.technique != "photograph"]
        last = max(scans, key=lambda one: (one.visit.taken, bool(one.record.bscan)), default=None)
        if last and last.record.bscan and (scan := shown_image(eye, Kind.OCT)):
            pictures[picture_key(scan, earlier_name(last.visit.study_uid))] = b64decode(last.record.bscan)
    return pictures


def build_pdf(
    result: StudyResult, wording: StudyWording, pictures: Mapping[str, bytes], edition: Edition, report: Dataset
) -> Dataset:
    verified = "verified " if wording.signature else ""
    series = edition.series(f"{verified}page, referral {wording.referral}", _PAGE_SERIES)
    document = _object(uid.EncapsulatedPDFStorage, "DOC", series, edition, wording.disclaimer)
    document.DocumentTitle = f"amdnode {verified}retinal report: {wording.title}"
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.TITLE)]
    document.SourceInstanceSequence = [reference(report.SOPClassUID, report.SOPInstanceUID)]
    document.AcquisitionDateTime = edition.subject.taken and f"{edition.subject.taken:%Y%m%d%H%M%S}"
    document.BurnedInAnnotation, document.VerificationFlag = "YES", report.VerificationFlag
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = pages = render(result, wording, edition.subject, pictures)
    document.EncapsulatedDocumentLength = len(pages)
    return document


def build_captures(outcome: Outcome, pictures_of: PicturesOf, failures: Failures) -> Iterator[Dataset]:
    """A series for each eye."""
    for eye in outcome.eyes:
        series = outcome.edition.series(f"{EYE_NAMES[eye.laterality]}, overlays", _PICTURE_SERIES)
        numbers = count(1)
        for image in outcome.images_of(eye):
            with failures.isolating("an overlay picture"):
                for name, picture in pictures_of(image).items():
                    own = series | {"sop_instance_uid": new_uid(), "instance_number": next(numbers)}
                    yield _capture(image, _captioned(image, name, picture), own, outcome.edition)


def _capture(image: ImageOutcome, pixels: Pixels, series: dict[str, Any], edition: Edition) -> Dataset:
    capture = _object(uid.SecondaryCaptureImageStorage, "OT", series, edition, DISCLAIMER)
    capture.ImageType, capture.PatientOrientation = ["DERIVED", "SECONDARY"], None
    capture.Laterality, capture.BurnedInAnnotation = image.reading.laterality, "NO"
    capture.SourceImageSequence = [reference(source.class_uid, source.uid) for source in image.sources]
    capture.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    return capture


def _object(class_uid: str, modality: str, series: dict[str, Any], edition: Edition, disclaimer: str) -> Dataset:
    syntax = uid.ExplicitVRLittleEndian
    result: Dataset = hd.SOPClass(
        edition.subject.study_uid, sop_class_uid=class_uid, modality=modality, transfer_syntax_uid=syntax, **series
    )
    patient = edition.stand_in(class_uid, series["sop_instance_uid"], series["series_instance_uid"])
    result.update(patient)
    result.ConversionType = "WSD"
    result.ContributingEquipmentSequence = [equipment := Dataset()]
    equipment.PurposeOfReferenceCodeSequence = [hd.sr.CodedConcept.from_code(codes.PROCESSING_EQUIPMENT)]
    equipment.Manufacturer = series["manufacturer"]
    made_by = "; ".join(f"{name}: {value.split(' metadata')[0]}" for name, value in edition.provenance.items())
    equipment.ContributionDescription = f"{disclaimer} {made_by}".encode()[:1024].decode(errors="ignore")
    return result


def _captioned(image: ImageOutcome, name: str, picture: Pixels) -> Pixels:
    white, side = (255, 255, 255), EYE_NAMES[image.reading.laterality].capitalize()
    if style := MAPS.get(name):
        lines = [(f"{side}: {style.title}, {style.low} to {style.high} {style.unit}", white)]
    else:
        lines = [(f"{side}: {f'B-scan {image.key_frame}' if name == 'bscan' else name}", white)]
        lines += [(found.lesion.label, found.lesion.rgb) for found in image.reading.findings]
    strip = np.full((_LINE_PX * (len(lines) + 1) + 8, picture.shape[1], 3), 70, np.uint8)
    if style:
        strip[:5] = style.paint(np.linspace(style.low, style.high, picture.shape[1])[None])
    for number, (line, colour) in enumerate([*lines, (DISCLAIMER, white)], 1):
        cv2.putText(strip, line, (4, number * _LINE_PX + 2), cv2.FONT_HERSHEY_SIMPLEX, 0.36, colour, 1, cv2.LINE_AA)
    return np.vstack([picture, strip])
