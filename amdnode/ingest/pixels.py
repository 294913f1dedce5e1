"""Decodes an instance's frames to 8-bit grey or RGB, within stated limits."""

from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import iter_pixels, pixel_array

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import Bearing, Refusal
from amdnode.ingest.header import Instance, numbers
from amdnode.ingest.triage import CIRRUS, is_cirrus

MOST_FILE_BYTES = 2_000_000_000
MOST_FRAMES = 2048
MOST_FRAME_PIXELS = 80_000_000
MOST_PIXELS = 800_000_000
_TOO_LARGE = "too large: {:,} {}, and the limit is {:,}"
_DECODERS = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}


def check_size(instances: list[Instance]) -> None:
    """Refuse, before anything is decoded, one image or stack of B-scans that is past a limit."""
    header = instances[0].header
    frame_pixels = int(np.prod([(numbers(header, keyword, 1) or (0,))[0] for keyword in ("Rows", "Columns")]))
    frames = sum(instance.frame_count for instance in instances)
    for amount, unit, limit in (
        (frames, "frames", MOST_FRAMES),
        (frame_pixels, "pixels in a frame", MOST_FRAME_PIXELS),
        (frames * frame_pixels, "pixels", MOST_PIXELS),
        (sum(instance.path.stat().st_size for instance in instances), "bytes", MOST_FILE_BYTES),
    ):
        if amount > limit:
            raise Refusal(_TOO_LARGE.format(amount, unit, limit), Bearing.LOST)


def decode(instance: Instance) -> list[Pixels]:
    try:
        dataset = dcmread(instance.path)
        count = dataset.NumberOfFrames = Instance(instance.path, dataset).frame_count
        frames = [_eight_bit(frame, dataset) for frame in _stored_frames(dataset)]
        if len(frames) != count:
            raise ValueError("the header states another number of frames")
    except Exception as error:  # each decoder has errors of its own
        reason = "the pixel data is damaged, incomplete or in an unsupported compression; send the image again"
        scrambled = is_cirrus(instance) and instance.header.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes
        raise Refusal(CIRRUS if scrambled else reason, Bearing.LOST) from error
    return frames


def decode_single(path: Path) -> Pixels:
    """Any DICOM file's only frame."""
    try:
        instance = Instance(path, dcmread(path, stop_before_pixels=True))
    except Exception as error:  # pydicom raises many kinds of error on damaged input
        raise Refusal("the file is damaged or incomplete") from error
    if instance.frame_count > 1:
        raise Refusal("it holds several frames; export one of them")
    check_size([instance])
    return decode(instance)[0]


def decode_frame(path: Path, index: int) -> Pixels:
    """One frame of a file that `decode` has read before, without the others."""
    dataset = dcmread(path, defer_size="1 MB")
    dataset.NumberOfFrames = Instance(path, dataset).frame_count
    if dataset.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit:
        return _eight_bit(next(islice(_stored_frames(dataset), index, None)), dataset)
    return _eight_bit(
        pixel_array(path, index=index, decoding_plugin=_DECODERS.get(dataset.file_meta.TransferSyntaxUID, "")), dataset
    )


def is_grey(frame: Pixels) -> bool:
    """True also of grey stored as RGB, with a little compression noise or a few coloured marks."""
    return frame.ndim == 2 or bool(np.mean(np.ptp(frame[::8, ::8].transpose(2, 0, 1).copy(), axis=0) > 6) < 0.02)


def _stored_frames(dataset: Dataset) -> Iterator[NDArray[Any]]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax != uid.JPEGBaseline8Bit:
        yield from iter_pixels(dataset, decoding_plugin=_DECODERS.get(syntax, ""))
        return
    # The stream knows its own colour space; some headers say RGB over a YBR stream.
    for stream in generate_frames(dataset.PixelData, number_of_frames=dataset.NumberOfFrames):
        image = Image.open(BytesIO(stream), formats=["JPEG"])
        if image.size != (dataset.Columns, dataset.Rows) or image.mode not in ("L", "RGB"):
            raise ValueError("the JPEG stream is not the image that the header describes")
        yield np.asarray(image)


def _eight_bit(frame: NDArray[Any], dataset: Dataset) -> Pixels:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        frame = apply_color_lut(frame, dataset)
        return _scaled(frame, 8 * frame.itemsize)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        return 255 - _scaled(frame, dataset.BitsStored)
    return _scaled(frame, dataset.BitsStored)


def _scaled(frame: NDArray[Any], bits: int) -> Pixels:
    if frame.dtype == np.uint8 and bits == 8:
        return frame
    if frame.dtype.kind == "i":
        frame = frame.astype(np.int32) - min(int(frame.min()), 0)
    # Devices state 16 bits and fill 8, 12 or 14 of them.
    used = max(int(frame.max()).bit_length(), min(bits, 8))
    bits = used if used <= bits - 2 else bits
    return (frame >> (bits - 8) if bits >= 8 else frame << (8 - bits)).astype(np.uint8)
