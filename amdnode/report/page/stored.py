"""The page's pictures as JPEG, each under a name by which it can be read back from the PDF."""

from base64 import b64encode
from io import BytesIO
from zlib import crc32

import cv2

from amdnode.domain.arrays import Pixels, resize
from amdnode.domain.results import ImageResult

_FORM = "/FormXob."  # ReportLab's prefix to the name of a form
_THUMBNAIL_SHAPE = (224, 448)


def picture_key(image: ImageResult, name: str) -> str:
    return f"{name}-{image.sop_instance_uids[0].encode().hex()}"


def earlier_name(study_uid: str) -> str:
    """The name of an earlier study's B-scan among the pictures of today's scan."""
    return f"earlier{crc32(study_uid.encode())}"


def to_jpeg(pixels: Pixels) -> bytes:
    settings = (cv2.IMWRITE_JPEG_QUALITY, 88, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    return cv2.imencode(".jpg", pixels[..., ::-1], settings)[1].tobytes()


def to_thumbnail(pixels: Pixels) -> str:
    """Small enough for the ledger."""
    small = resize(pixels, *_THUMBNAIL_SHAPE)[..., ::-1]
    return b64encode(cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 60))[1].data).decode()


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
