"""Wraps pixels as the DICOM objects that a fundus camera and an OCT scanner write."""

from datetime import datetime
from typing import Any

import highdicom as hd
from pydicom import Dataset, uid

from amdnode.domain.arrays import Pixels
from amdnode.report.common import new_uid


def new_study(description: str) -> dict[str, Any]:
    """The patient and study attributes that all objects of a study share."""
    now = datetime.now()
    return {
        "StudyInstanceUID": new_uid(),
        "StudyDescription": description,
        "StudyDate": f"{now:%Y%m%d}",
        "StudyTime": f"{now:%H%M%S}",
        "PatientName": "Demo^Patient",
        "PatientID": "DEMO",
    }


def photograph(pixels: Pixels, **attributes: Any) -> Dataset:
    defaults = {"Modality": "OP", "ImageType": ["ORIGINAL", "PRIMARY", "", "COLOR"], "NumberOfFrames": 1}
    return _image(uid.OphthalmicPhotography8BitImageStorage, pixels, "RGB", defaults | attributes)


def oct_scan(frames: Pixels, spacing_mm: tuple[float, float, float] | None = None, **attributes: Any) -> Dataset:
    """`spacing_mm` is between B-scans, rows and columns. Without it, the header holds no geometry."""
    shared, per_frame = Dataset(), [Dataset() for _ in frames]
    defaults = {
        "Modality": "OPT",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "NumberOfFrames": len(frames),
        "FrameOfReferenceUID": new_uid(),
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": per_frame,
    }
    if spacing_mm:
        shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(spacing_mm[1:], spacing_mm[0])
        shared.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", (1, 0, 0, 0, 1, 0))
        for index, groups in enumerate(per_frame):
            groups.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", (0, 0, index * spacing_mm[0]))
    pixels = frames if len(frames) > 1 else frames[0]
    return _image(uid.OphthalmicTomographyImageStorage, pixels, "MONOCHROME2", defaults | attributes)


def _image(class_uid: str, pixels: Pixels, colours: str, attributes: dict[str, Any]) -> Dataset:
    image = Dataset()
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SOPClassUID, image.SOPInstanceUID, image.SeriesInstanceUID = class_uid, new_uid(), new_uid()
    image.set_pixel_data(pixels, colours, 8 * pixels.itemsize, generate_instance_uid=False)
    for keyword, value in attributes.items():
        setattr(image, keyword, value)
    return image
