"""Gives plain pictures a header, so that they are read as DICOM images are. Their pixels are read when needed."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import Bearing, Laterality, Refusal
from amdnode.ingest.faults import declining
from amdnode.ingest.header import Instance
from amdnode.ingest.pixels import MOST_FRAME_PIXELS, scaled

DAMAGED_PICTURE = "the file is damaged, or is no JPEG, PNG or TIFF picture"
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP")


def wrap_photograph(
    path: Path,
    *,
    study: str,
    laterality: Laterality | None = None,
    spacing_mm: tuple[float, float] | None = None,
    age_years: int | None = None,
    device: str = "",
) -> Instance:
    """Pictures with the same `study`, which is any text, form one study."""
    header = new_header(str(path), study, laterality, spacing_mm, age_years, device)
    header.SOPClassUID, header.Modality = uid.OphthalmicPhotography8BitImageStorage, "OP"
    return _wrapped([path], header, partial(_read_photograph, path))


def wrap_bscans(
    paths: Sequence[Path],
    *,
    study: str,
    laterality: Laterality | None = None,
    spacing_mm: tuple[float, float] | None = None,
    across_mm: Sequence[float] | None = None,
    age_years: int | None = None,
    device: str = "",
) -> Instance:
    """One scan, with a frame for each page of each file. `across_mm` is each frame's place in the raster."""
    header = new_header(str(paths[0]), study, laterality, spacing_mm, age_years, device)
    header.SOPClassUID, header.Modality = uid.OphthalmicTomographyImageStorage, "OPT"
    if across_mm:
        header.PerFrameFunctionalGroupsSequence = [
            item(FrameContentSequence=[item(SliceLocation=decimal(place))]) for place in across_mm
        ]
    return _wrapped(paths, header, partial(_read_bscans, tuple(paths)))


def new_header(
    name: str,
    study: str,
    laterality: Laterality | None = None,
    spacing_mm: tuple[float, float] | None = None,
    age_years: int | None = None,
    device: str = "",
) -> Dataset:
    """The same names give the same UIDs."""
    return item(
        SpecificCharacterSet="ISO_IR 192",
        StudyInstanceUID=_uid_of("study", study),
        SeriesInstanceUID=_uid_of("series", study, name),
        SOPInstanceUID=_uid_of("instance", study, name),
        ImageLaterality=laterality,
        PixelSpacing=spacing_mm and [decimal(part) for part in spacing_mm],
        PatientAge=None if age_years is None else f"{age_years:03}Y",
        ManufacturerModelName=device[:64],
    )


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def decimal(value: float) -> str:
    return format_number_as_ds(float(value))


def preview(path: Path) -> Pixels:
    """A small copy in RGB, which is enough to tell grey from colour."""
    with declining(DAMAGED_PICTURE), _opened(path) as image:
        image.draft(None, (128, 128))
        return np.asarray(image.convert("RGB"))


def page_count(path: Path) -> int:
    """A TIFF file may hold a whole volume."""
    with declining(DAMAGED_PICTURE), _opened(path) as image:
        return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def _uid_of(*names: str) -> str:
    return uid.generate_uid(entropy_srcs=[ascii(names)])


def _wrapped(paths: Sequence[Path], header: Dataset, read: Callable[[], list[Pixels]]) -> Instance:
    """A file that cannot be opened is declined when its pixels are asked for."""
    try:
        with declining(DAMAGED_PICTURE), _opened(paths[0]) as image:
            header.Columns, header.Rows = _upright_size(image)
        header.NumberOfFrames = sum(map(page_count, paths)) if header.Modality == "OPT" else 1
    except Refusal:
        header.NumberOfFrames = len(paths)
    return Instance(paths[0], header, read)


def _opened(path: Path) -> Image.Image:
    try:
        image = Image.open(path, formats=_FORMATS)
        if image.width * image.height <= MOST_FRAME_PIXELS:
            return image
        image.close()
    except Image.DecompressionBombError:
        pass
    raise Refusal(f"too large: the limit is {MOST_FRAME_PIXELS:,} pixels in a picture", Bearing.LOST)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    turned = image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
    return (image.height, image.width) if turned else image.size


def _read_photograph(path: Path) -> list[Pixels]:
    return _read_pages(path)[:1]


def _read_bscans(paths: Sequence[Path]) -> list[Pixels]:
    frames = [frame for path in paths for frame in _read_pages(path)]
    if len({frame.shape[:2] for frame in frames}) > 1:
        raise Refusal("the B-scans of this volume differ in size; give each volume a folder of its own", Bearing.LOST)
    return frames


def _read_pages(path: Path) -> list[Pixels]:
    """Pillow refuses a file that is cut short, which OpenCV would fill with grey."""
    with declining(DAMAGED_PICTURE), _opened(path) as image:
        pages = []
        for index in range(page_count(path)):
            image.seek(index)
            page = ImageOps.exif_transpose(image) if image.format == "JPEG" else image
            if page.mode.startswith("I"):
                pages.append(scaled(np.asarray(page), 16))
            else:
                pages.append(np.asarray(page if page.mode in ("L", "RGB") else page.convert("RGB")))
        return pages
