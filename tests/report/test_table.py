"""A zero in the table is a measurement; what was not looked for is an empty cell."""

from amdnode import pipeline
from amdnode.domain.revision import Order
from amdnode.report.table import eye_rows
from testkit import factory


def test_a_lesion_that_was_not_looked_for_is_not_counted_as_zero(tmp_path, models):
    study = factory.study()
    files = factory.save(tmp_path, factory.photograph("R", **study), factory.line(**study))
    result = pipeline.analyze(files, models, Order(frozenset())).summary
    (eye,) = result.eyes

    def row(not_assessed, **grades):
        images = [image.model_copy(update={"grades": image.grades | grades}) for image in eye.images]
        changed = eye.model_copy(update={"images": images, "not_assessed": not_assessed})
        (found,) = eye_rows(result.model_copy(update={"eyes": [changed]}))
        return [found.get(name) for name in ("photograph_drusen_count", "oct_atrophy_bscan_count")]

    assert row([]) == [0, 0]
    assert row([], amd=None) == [None, 0]
    assert row(["geographic atrophy"]) == [0, None]
