"""What an image showed is kept, so that a later analysis of its study only grades and reports."""

import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from amdnode import pipeline
from amdnode.demo import phantom
from amdnode.domain.evidence import Analysis, Macula
from amdnode.domain.images import Kind
from amdnode.domain.revision import Order
from amdnode.grading.files import shipped_protocol
from amdnode.ingest import study as reading
from amdnode.ingest.header import identify
from amdnode.oct import analysis as oct_analysis
from amdnode.pipeline import images
from amdnode.pipeline.shelf import Shelf
from testkit import factory

DIRT = ((880, 900, 8), (560, 830, 8))


@pytest.fixture
def work(monkeypatch):
    """Counts the costly steps."""
    counts = Counter()

    def counted(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: counts.update([name]) or function(*args))

    counted(reading, "decode")
    counted(images, "detect_photograph")
    counted(images, "analyse_photograph")
    counted(oct_analysis, "analyse_scan")
    return counts


def pixels(results):
    return [(one.Modality, one.get("PixelData")) for one in results.objects]


def test_images_analysed_as_they_arrive_give_the_result_of_one_analysis(tmp_path, models, work):
    study = factory.study()
    photographs = (factory.photograph(side, factory.painted(side, dark=DIRT), **study) for side in "RL")
    files = factory.save(tmp_path, factory.macula(phantom.DRUSEN, **study), *photographs)
    order = Order(frozenset({"sr", "pdf", "images"}), kept=tmp_path / "kept")
    for path in files:
        pipeline.prepare([path], models, order)
    work.clear()
    early = pipeline.analyze(files, models, order)
    assert work == {"analyse_photograph": 2}  # only together do the photographs show the dirt
    work.clear()
    again = pipeline.analyze(files, models, order)
    assert not work
    whole = pipeline.analyze(files, models, replace(order, kept=None))
    assert [one.Modality for one in whole.objects].count("SEG") == 1
    for results in (early, again):
        assert (results.summary, results.digests, results.visit) == (whole.summary, whole.digests, whole.visit)
        assert (pixels(results), results.exposures, results.failures) == (pixels(whole), whole.exposures, ())


def test_what_is_damaged_or_out_of_date_is_analysed_again(tmp_path, models, work):
    (path,), order = factory.save(tmp_path, factory.line()), Order(frozenset(), kept=tmp_path / "kept")
    pipeline.prepare([path], models, order)
    assert not work  # more B-scans of its series may follow
    first = pipeline.analyze([path], models, order).summary
    (entry,) = order.kept.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert pipeline.analyze([path], models, order).summary == first
    os.utime(path, (1, 1))
    pipeline.analyze([path], models, order)
    pipeline.analyze([path], models, order, protocol=shipped_protocol().model_copy(update={"disc_diameter_um": 1500}))
    pipeline.analyze([path], models, order)
    assert work["analyse_scan"] == 4


@pytest.mark.parametrize(("method", "given"), [("pit", [None]), ("centre", [None, (0.3, -0.2)])])
def test_a_new_prior_costs_a_scan_again_only_if_it_places_the_fovea(tmp_path, models, monkeypatch, method, given):
    def analyse(scan, _, __, earlier):
        offsets.append(earlier)
        macula = Macula((0, 0), method == "pit", fovea_method=method)
        return Analysis(factory.reading(Kind.OCT, macula=macula), np.zeros((len(scan.frames), 1, 1), np.uint8))

    offsets = []
    monkeypatch.setattr(oct_analysis, "analyse_scan", analyse)
    files, order = factory.save(tmp_path, factory.scan()), Order(frozenset(), kept=tmp_path / "kept")
    patient = pipeline.analyze(files, models, order).visit.patient
    prior = factory.visit("2020-01-01", factory.record(device="", fovea_offset_mm=(0.3, -0.2)), **dict(patient))
    for _ in range(2):
        pipeline.analyze(files, models, replace(order, visits=(prior,)))
    assert offsets == given


def test_a_part_that_failed_is_made_at_the_next_attempt(tmp_path, models, monkeypatch):
    files, order = factory.save(tmp_path, factory.line()), Order(frozenset({"sr"}), kept=tmp_path / "kept")
    with monkeypatch.context() as patch:
        patch.setattr(images, "pack", lambda _: 1 / 0)
        assert [one.Modality for one in pipeline.analyze(files, models, order).objects] == ["SR"]
    assert [one.Modality for one in pipeline.analyze(files, models, order).objects] == ["SEG", "SR"]


def test_the_shelf_gives_back_plain_values_only(tmp_path):
    sources = [identify(*factory.save(tmp_path, factory.line()))]
    shelf = Shelf(tmp_path / "kept", "", {})
    for entry, expected in (({"a": slice(1)}, {"a": slice(1)}), (len, None)):
        shelf.put(sources, entry)
        assert shelf.get(sources) == expected


def test_a_folder_that_cannot_be_written_costs_the_result_nothing(tmp_path, models):
    (path,) = factory.save(tmp_path, factory.line())
    results = pipeline.analyze([path], models, Order(frozenset({"images"}), kept=path / "kept"))
    assert ([one.Modality for one in results.objects], results.failures) == (["SEG", "SR", "OT"], ())
