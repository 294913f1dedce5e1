"""Decodes an instance's frames to 8-bit grey or RGB, within stated limits."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import Bearing, Refusal
from amdnode.ingest.colours import as_rgb
from amdnode.ingest.faults import declining
from amdnode.ingest.header import Instance, numbers, text
from amdnode.ingest.reading import read_file
from amdnode.ingest.triage import CIRRUS, is_cirrus

TRANSFER_SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)
DAMAGED_FILE = "the file is damaged or incomplete; send the image again"
_DAMAGED_PIXELS = "the pixel data is damaged, incomplete or in an unsupported compression; send the image again"
_WORKING_BYTES = 24  # that a decoder may need for each pixel of a frame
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
    frame_pixels = _frame_pixels(instances[0])
    with declining(DAMAGED_FILE):
        file_bytes = sum(instance.path.stat().st_size for instance in instances if not instance.read_frames)
    frames = sum(instance.frame_count for instance in instances)
    for amount, unit, limit in (
        (frames, "frames", MOST_FRAMES),
        (frame_pixels, "pixels in a frame", MOST_FRAME_PIXELS),
        (frames * frame_pixels, "pixels", MOST_PIXELS),
        (file_bytes, "bytes", MOST_FILE_BYTES),
    ):
        if amount > limit:
            raise Refusal(_TOO_LARGE.format(amount, unit, limit), Bearing.LOST)


def decode(instance: Instance) -> list[Pixels]:
    scrambled = is_cirrus(instance) and _syntax(instance.header) in uid.JPEG2000TransferSyntaxes
    with declining(CIRRUS if scrambled else _DAMAGED_PIXELS, _WORKING_BYTES * _frame_pixels(instance)):
        return instance.read_frames() if instance.read_frames else decode_dataset(read_file(instance.path))


def decode_dataset(dataset: Dataset) -> list[Pixels]:
    frames = list(_frames(dataset, dataset.PixelData))
    if len(frames) != Instance(Path(), dataset).frame_count:
        raise ValueError("the header states another number of frames")
    return frames


def decode_single(path: Path) -> Pixels:
    """Any DICOM file's only frame."""
    with declining(DAMAGED_FILE):
        instance = Instance(path, read_file(path, stop_before_pixels=True))
    if instance.frame_count > 1:
        raise Refusal("it holds several frames; export one of them")
    check_size([instance])
    return decode(instance)[0]


def decode_frame(path: Path, index: int) -> Pixels:
    """One frame of a file that `decode` has read before, without the others."""
    dataset = read_file(path, defer_size="1 MB")
    element = dataset.get_item("PixelData", keep_deferred=True)
    if _syntax(dataset).is_deflated or not isinstance(element, RawDataElement):
        return next(_frames(dataset, dataset.PixelData, index))
    with path.open("rb") as file:
        file.seek(element.value_tell)
        return next(_frames(dataset, file, index))


def _frame_pixels(instance: Instance) -> int:
    return max(0, int(np.prod([(numbers(instance.header, keyword, 1) or (0,))[0] for keyword in ("Rows", "Columns")])))


def _syntax(dataset: Dataset) -> uid.UID:
    return uid.UID(text(getattr(dataset, "file_meta", Dataset()), "TransferSyntaxUID") or uid.ExplicitVRLittleEndian)


def _frames(dataset: Dataset, source: bytes | BinaryIO, index: int | None = None) -> Iterator[Pixels]:
    """Every frame of the pixel data in `source`, or only the one at `index`. The dataset is left as it is."""
    syntax, count = _syntax(dataset), Instance(Path(), dataset).frame_count
    if syntax == uid.JPEGBaseline8Bit or (syntax == uid.JPEGExtended12Bit and dataset.BitsStored == 8):
        if index is None:
            yield from (_jpeg(stream, dataset) for stream in generate_frames(source, number_of_frames=count))
        else:
            yield _jpeg(get_frame(source, index, number_of_frames=count), dataset)
        return
    # GDCM takes the JPEG process from the stream, and decodes 12 bits, but pydicom will not ask it under that syntax.
    decoder = get_decoder(uid.JPEGLossless if syntax == uid.JPEGExtended12Bit else syntax)
    for frame, _ in decoder.iter_array(
        source,
        indices=None if index is None else [index],
        raw=True,
        decoding_plugin=_DECODERS.get(syntax, ""),
        **_pixel_options(dataset, count),
    ):
        yield _eight_bit(frame, dataset)


def _pixel_options(dataset: Dataset, count: int) -> dict[str, Any]:
    """How the samples are laid out. What they mean is settled after decoding."""
    element, compressed = dataset.get_item("PixelData", keep_deferred=True), _syntax(dataset).is_encapsulated
    described = dataset.group_dataset(0x0028)
    described.add_new("NumberOfFrames", "IS", count)
    options = as_pixel_options(described, pixel_keyword="PixelData", pixel_vr=element.VR)
    if options["samples_per_pixel"] == 3:
        length = element.length if isinstance(element, RawDataElement) else len(element.value)
        whole = 3 * count * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
        if compressed or length >= whole or options["photometric_interpretation"] != "YBR_FULL_422":
            options["photometric_interpretation"] = "RGB"
        if compressed or not options.get("planar_configuration"):  # a compressed stream has a layout of its own
            options["planar_configuration"] = 0
    return options


def _jpeg(stream: bytes, dataset: Dataset) -> Pixels:
    image = Image.open(BytesIO(stream), formats=["JPEG"])
    assert isinstance(image, JpegImageFile)
    if image.size != (dataset.Columns, dataset.Rows) or image.mode not in ("L", "RGB"):
        raise ValueError("the JPEG stream is not the image that the header describes")
    says_rgb = image.info.get("adobe_transform") == 0 or bytes(layer[0] for layer in image.layer) == b"RGB"
    if image.mode == "L":
        return 255 - np.asarray(image) if dataset.PhotometricInterpretation == "MONOCHROME1" else np.asarray(image)
    if says_rgb or get_sampling(image) != 0:  # only YCbCr is ever subsampled
        return np.asarray(image)
    image.draft("YCbCr", None)  # the components as they are stored
    return as_rgb(np.asarray(image), labelled_ybr="jfif" in image.info or _is_labelled_ybr(dataset))


def _is_labelled_ybr(dataset: Dataset) -> bool:
    """JPEG 2000's own colour transforms, YBR_ICT and YBR_RCT, are undone by its decoder."""
    return dataset.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422")


def _eight_bit(frame: NDArray[Any], dataset: Dataset) -> Pixels:
    if frame.ndim == 3:
        return as_rgb(scaled(frame, dataset.BitsStored), labelled_ybr=_is_labelled_ybr(dataset))
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        frame = apply_color_lut(frame, dataset)
        return scaled(frame, 8 * frame.itemsize)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        return 255 - scaled(frame, dataset.BitsStored)
    return scaled(frame, dataset.BitsStored)


def scaled(frame: NDArray[Any], bits: int) -> Pixels:
    """To 8 bits."""
    if frame.dtype == np.uint8 and bits == 8:
        return frame
    if frame.dtype.kind == "i":
        frame = frame.astype(np.int32) - min(int(frame.min()), 0)
    # Devices state 16 bits and fill 8, 12 or 14 of them.
    used = max(int(frame.max()).bit_length(), min(bits, 8))
    bits = used if used <= bits - 2 else bits
    return (frame >> (bits - 8) if bits >= 8 else frame << (8 - bits)).astype(np.uint8)
