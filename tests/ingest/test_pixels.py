"""Every pixel form that devices send gives the picture that was taken."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.pixels import convert_color_space

from amdnode.domain.images import Bearing, OctScan, Photograph
from amdnode.ingest.pixels import decode_frame
from testkit import factory
from testkit.tools import program, run


def decoded(paths):
    (acquisition,), reader = factory.ingest(paths)
    assert reader.declined() == []
    return acquisition.image


def difference(image):
    return np.abs(image.pixels.astype(int) - factory.fundus()).mean()


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_lossless_compression_is_exact(tmp_path, syntax):
    photograph, scan = factory.photograph(), factory.scan()
    for image in (photograph, scan):
        image.compress(syntax)
    assert difference(decoded(factory.save(tmp_path, photograph))) == 0
    assert np.array_equal(decoded(factory.save(tmp_path, scan)).frames, factory.drusen_volume())


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        (["dcmcjpeg", "+e1"], 0),
        (["dcmcjpeg", "+el"], 0),
        (["dcmcjpeg", "+eb"], 2),
        (["dcmcjpeg", "+eb", "+cr"], 2),
        (["dcmcjpeg", "+ee", "+be"], 2),
        (["dcmcjpls"], 0),
        (["dcmcjpls", "+en"], 2),
        (["dcmcrle"], 0),
        (["dcmconv", "+ti"], 0),
        (["dcmconv", "+tb"], 0),
        (["dcmconv", "+td"], 0),
    ],
)
def test_files_encoded_by_dcmtk(tmp_path, command, tolerance):
    photograph, scan = factory.save(tmp_path, factory.photograph(), factory.scan())
    for path in (photograph, scan):
        assert run(program(command[0]), *command[1:], path, path.with_suffix(".out")).returncode == 0
    assert difference(decoded([photograph.with_suffix(".out")])) <= tolerance
    frames = np.array(decoded([scan.with_suffix(".out")]).frames, int)
    assert np.abs(frames - factory.drusen_volume()).mean() <= 2 * tolerance
    assert np.array_equal(decode_frame(scan.with_suffix(".out"), 3), frames[3])


@pytest.mark.parametrize("header_says", ["YBR_FULL_422", "YBR_FULL", "RGB"])
def test_a_ybr_jpeg_stream_keeps_its_colours_whatever_the_header_says(tmp_path, header_says):
    assert difference(decoded(factory.save(tmp_path, factory.as_jpeg(factory.photograph(), header_says)))) < 2


def test_planar_rgb(tmp_path):
    image = factory.photograph(PlanarConfiguration=1, PixelData=factory.fundus().transpose(2, 0, 1).tobytes())
    assert difference(decoded(factory.save(tmp_path, image))) == 0


@pytest.mark.parametrize("factor", [1, 16, 64, 257])
def test_sixteen_bits_however_many_are_filled(tmp_path, factor):
    pixels = factory.fundus().astype(np.uint16) * factor
    image = factory.photograph(pixels=pixels, SOPClassUID=uid.OphthalmicPhotography16BitImageStorage)
    assert difference(decoded(factory.save(tmp_path, image))) == 0


def test_monochrome1_is_turned_the_right_way_round(tmp_path):
    image = factory.scan(255 - factory.drusen_volume(), PhotometricInterpretation="MONOCHROME1")
    assert np.array_equal(decoded(factory.save(tmp_path, image)).frames, factory.drusen_volume())


@pytest.mark.parametrize("frames", [1, None, "absent"])
def test_one_colour_frame_is_one_image(tmp_path, frames):
    image = factory.photograph()
    del image.NumberOfFrames
    if frames != "absent":
        image.NumberOfFrames = frames
    result = decoded(factory.save(tmp_path, image))
    assert isinstance(result, Photograph)
    assert result.pixels.shape == (700, 700, 3)


def test_one_bscan_stored_as_rgb_is_one_line_scan(tmp_path):
    grey = factory.drusen_volume()[2]
    image = factory.photograph(
        pixels=np.dstack([grey] * 3), SOPClassUID=uid.OphthalmicTomographyImageStorage, Modality="OPT"
    )
    result = decoded(factory.save(tmp_path, image))
    assert isinstance(result, OctScan)
    assert np.array_equal(result.frames, [grey])


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"Rows": 60000, "Columns": 60000}, "too large: 3,600,000,000 pixels in a frame"),
        ({"NumberOfFrames": 100000}, "too large: 100,000 frames"),
        ({"NumberOfFrames": 2000, "Rows": 1024}, "too large: 1,048,576,000 pixels"),
        ({"NumberOfFrames": 6}, "damaged"),
        ({"Rows": 0}, "damaged"),
        ({"PixelData": b"\0\0"}, "damaged"),
    ],
)
def test_oversized_and_damaged_images_are_declined_by_name(tmp_path, attributes, reason):
    acquisitions, reader = factory.ingest(factory.save(tmp_path, factory.scan(**attributes)))
    (declined,) = reader.declined()
    assert (acquisitions, declined.bearing) == ([], Bearing.LOST)
    assert reason in declined.reason


@pytest.mark.parametrize("jpeg", [False, True])
def test_a_file_cut_short_is_never_graded_on_what_is_left(tmp_path, jpeg):
    (path,) = factory.save(tmp_path, factory.as_jpeg(factory.photograph()) if jpeg else factory.photograph())
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    acquisitions, reader = factory.ingest([path])
    assert acquisitions == []
    assert "damaged" in reader.declined()[0].reason


def test_a_jpeg_stream_of_another_size_is_declined(tmp_path):
    image = factory.as_jpeg(factory.photograph())
    image.Rows = 350
    assert "damaged" in factory.ingest(factory.save(tmp_path, image))[1].declined()[0].reason


def converted(folder, image, *command):
    (path,) = factory.save(folder, image)
    assert run(program(command[0]), *command[1:], path, path).returncode == 0
    return dcmread(path)


def test_twelve_bit_jpeg(tmp_path):
    scan = factory.scan(factory.drusen_volume().astype(np.uint16) * 16, BitsStored=12, HighBit=11)
    scan = converted(tmp_path, scan, "dcmcjpeg", "+ee")
    assert (scan.file_meta.TransferSyntaxUID, scan.BitsStored) == (uid.JPEGExtended12Bit, 12)
    assert np.abs(np.array(decoded(factory.save(tmp_path, scan)).frames, int) - factory.drusen_volume()).mean() < 1


def encoded(folder, pixels, form):
    image = factory.photograph(pixels=pixels)
    if form == "lossless JPEG":
        return converted(folder, image, "dcmcjpeg")
    if form == "bare JPEG":  # nothing in the stream says what its components are
        Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).save(
            stream := BytesIO(), "JPEG", quality=98, subsampling=0
        )
        return factory.with_stream(image, stream.getvalue()[:2] + stream.getvalue()[20:])
    if form != "native":
        image.compress(form)
    return image


FORMS = ["native", "lossless JPEG", "bare JPEG", uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("stored", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("crop", [np.s_[:], np.s_[200:500, 200:500]])
def test_colours_survive_a_stale_label(tmp_path, form, stored, crop):
    true = factory.fundus()[crop].copy()
    image = encoded(tmp_path, convert_color_space(true, "RGB", stored), form)
    for label in ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT"):
        image.PhotometricInterpretation = label
        assert np.abs(decoded(factory.save(tmp_path, image)).pixels.astype(int) - true).mean() < 1.5, label


def test_uncompressed_subsampled_colour(tmp_path):
    pairs = convert_color_space(factory.fundus(), "RGB", "YBR_FULL").reshape(-1, 6)
    image = factory.photograph(PhotometricInterpretation="YBR_FULL_422", PixelData=pairs[:, [0, 3, 1, 2]].tobytes())
    assert difference(decoded(factory.save(tmp_path, image))) < 1


@pytest.mark.parametrize("form", FORMS[1:])
def test_planar_configuration_means_nothing_for_a_compressed_image(tmp_path, form):
    image = encoded(tmp_path, factory.fundus(), form)
    image.PlanarConfiguration = 1
    assert difference(decoded(factory.save(tmp_path, image))) < 1.5
