"""The page's pictures as JPEG, each under a name by which it can be read back from the PDF."""

from io import BytesIO

import cv2

from amdnode.domain.arrays import Pixels
from amdnode.domain.results import ImageResult

_FORM = "/FormXob."  # ReportLab's prefix to the name of a form


def picture_key(image: ImageResult, name: str) -> str:
    return f"{name}-{image.sop_instance_uids[0].encode().hex()}"


def to_jpeg(pixels: Pixels) -> bytes:
    settings = (cv2.IMWRITE_JPEG_QUALITY, 88, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    return cv2.imencode(".jpg", pixels[..., ::-1], settings)[1].tobytes()


def pictures_in(pdf: bytes) -> dict[str, bytes]:
    """By `picture_key`. The pages of earlier releases yield none."""
    from pypdf import PdfReader

    found = {}
    for page in PdfReader(BytesIO(pdf)).pages:
        for name, form in page["/Resources"].get("/XObject", {}).items():  # type: ignore[attr-defined]
            if form["/Subtype"] == "/Form":
                (image,) = form["/Resources"]["/XObject"].values()
                found[name.removeprefix(_FORM)] = image.get_object().get_data()
    return found
