"""The cache of network outputs: what it is keyed by, what it loses, and how large it gets."""

import os
from dataclasses import replace

import numpy as np
import pytest

from amdnode.evaluation.cache import OutputCache
from amdnode.nets.bundle import read_bundles

IMAGE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


class Network:
    def __init__(self, output):
        self.output, self.calls = np.float32(output), 0

    def __call__(self, images):
        self.calls += 1
        return [self.output + number for number in range(len(images))]


@pytest.fixture(scope="module")
def bundles():
    return read_bundles()


def changed(bundle, **fields):
    return replace(bundle, metadata=bundle.metadata.model_copy(update=fields), metadata_sha256="another")


def test_only_the_network_the_device_and_the_pixels_make_the_key(tmp_path, bundles):
    bundle, network = bundles["fundus-stage"], Network([0.123456789, -3])

    def ran(bundle, image=IMAGE, device="cpu"):
        before = network.calls
        assert np.array_equal(OutputCache(tmp_path, device).wrap(bundle, network)([image]), [network.output])
        return network.calls > before

    assert ran(bundle)
    assert not ran(bundle)
    assert not ran(changed(bundle, calibration={}))
    assert ran(changed(bundle, sha256={"models/model.onnx": "other weights"}))
    assert ran(changed(bundle, network_data_format=bundles["oct-stage"].metadata.network_data_format))
    assert ran(replace(bundle, network=bundles["oct-segment"].network))
    assert ran(bundle, IMAGE[:, ::-1])
    assert ran(bundle, IMAGE.reshape(2, 8, 3))
    assert ran(bundle, device="reference")


@pytest.mark.parametrize(("name", "error_in_background"), [("fundus-segment", 1 / 16), ("oct-segment", 1 / 512)])
def test_a_map_is_nearly_exact_and_the_same_on_every_run(tmp_path, bundles, name, error_in_background):
    network = Network(np.random.default_rng(0).uniform(-100, 100, (3, 40, 50)))
    cached = OutputCache(tmp_path, "cpu").wrap(bundles[name], network)
    first, second = cached([IMAGE, IMAGE]), cached([IMAGE, IMAGE])
    assert (network.calls, second[0].dtype, first[0].dtype) == (1, np.float32, np.float32)
    assert np.array_equal(first, second)
    error = np.abs(second[0] - network.output)
    assert error[network.output > -5].max() <= 1 / 512
    assert error.max() <= error_in_background


def test_an_output_that_is_not_finite_stays_so(tmp_path, bundles):
    cached = OutputCache(tmp_path, "cpu").wrap(bundles["oct-segment"], Network([[[np.inf, np.nan]]]))
    assert not np.isfinite([cached([IMAGE]), cached([IMAGE])]).any()


@pytest.mark.parametrize("kept_bytes", [0, 10, 300, -30])
def test_a_damaged_file_is_computed_again(tmp_path, bundles, kept_bytes):
    cached = OutputCache(tmp_path, "cpu").wrap(bundles["oct-segment"], network := Network(np.ones((2, 9, 9))))
    cached([IMAGE])
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert np.array_equal([cached([IMAGE]), cached([IMAGE])], [[network.output]] * 2)
    assert network.calls == 2


def test_it_stays_within_its_limit_and_deletes_only_its_own_oldest_files(tmp_path, bundles):
    (tmp_path / "ab").mkdir()
    (notes := tmp_path / "ab" / "notes.txt").write_text("x" * 99_999)

    def misses(levels):
        cache, network = OutputCache(tmp_path, "cpu", most_bytes=3 * 4096), Network([1])
        for level in levels:
            cache.wrap(bundles["oct-stage"], network)([IMAGE + level])
        cache.trim()
        return network.calls

    assert [misses(range(5)), misses(range(5))] == [5, 2]
    for file in tmp_path.glob("*/*.outputs"):
        os.utime(file, (1, 1))
    assert [misses([7, 8]), misses([7, 8])] == [2, 0]
    assert len(list(tmp_path.glob("*/*.outputs"))) == 3
    assert notes.exists()
