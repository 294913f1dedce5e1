"""What the demo sends: its own samples, or the user's files."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.misc import is_dicom
from skimage import data

from amdnode.demo import dicom, phantom
from amdnode.ingest.colours import is_grey
from amdnode.ingest.header import Unidentifiable, identify
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture


def sample_studies() -> dict[str, Dataset]:
    """By a name to show. The photograph is Mikael Häggström's, CC0, as scikit-image ships it."""
    photograph = dicom.photograph(data.retina(), ImageLaterality="L", **dicom.new_study("Demo: fundus photograph"))
    scan = dicom.oct_scan(
        phantom.synthetic_volume(),
        phantom.SPACING_MM,
        ImageLaterality="R",
        SeriesDescription="SYNTHETIC OCT, not a patient",
        **dicom.new_study("Demo: synthetic OCT with drusen"),
    )
    return {"a photograph of a healthy left eye (CC0)": photograph, "a synthetic OCT volume with drusen": scan}


def user_studies(files: Sequence[Path]) -> dict[str, Dataset]:
    return {str(file): _as_dicom(file) for file in files}


def _as_dicom(file: Path) -> Dataset:
    """DICOM as it is; a colour picture as a photograph, a grey one as a B-scan, each in a study of its own."""
    if is_dicom(file):
        try:
            identify(file)
            return dcmread(file)
        except Unidentifiable, OSError, EOFError, ValueError:
            raise UserError(f"{file} is a damaged DICOM file. Export it again.") from None
    pixels, study = read_picture(file, colour=True), dicom.new_study("Demo: picture file")
    return (
        dicom.oct_scan(pixels[None, ..., 1].copy(), **study) if is_grey(pixels) else dicom.photograph(pixels, **study)
    )
