"""A study's outcome as its DICOM objects."""

from collections.abc import Sequence, Set
from typing import overload

from pydicom import Dataset

from amdnode.domain.results import StudyResult
from amdnode.domain.revision import ResultKind
from amdnode.ingest.header import Instance
from amdnode.report.documents import PicturesOf, build_captures, build_pdf, page_pictures
from amdnode.report.outcome import Outcome
from amdnode.report.parts import Failures
from amdnode.report.seg import Overlay
from amdnode.report.sr import build_sr
from amdnode.report.wording import describe


class Objects(Sequence[Dataset]):
    """A SEG takes megabytes, nearly all zeros, so each is unpacked only when it is asked for."""

    def __init__(self, items: Sequence[Overlay | Dataset] = ()) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Dataset: ...
    @overload
    def __getitem__(self, index: slice) -> Objects: ...
    def __getitem__(self, index: int | slice) -> Dataset | Objects:
        if isinstance(index, slice):
            return Objects(self._items[index])
        return item.whole() if isinstance(item := self._items[index], Overlay) else item


def build_objects(
    outcome: Outcome,
    summary: StudyResult,
    instances: dict[str, Instance],
    pictures_of: PicturesOf,
    kinds: Set[ResultKind],
    failures: Failures,
) -> Objects:
    wording = describe(summary, protocol=outcome.edition.protocol)
    report = build_sr(outcome, instances, wording, failures)
    objects: list[Overlay | Dataset] = [*(image.overlay for image in outcome.images if image.overlay), report]
    if "pdf" in kinds:
        shown: dict[str, bytes] = {}
        with failures.isolating("the page's pictures"):
            shown = page_pictures(summary, outcome, pictures_of)
        with failures.isolating("the page"):
            objects.append(build_pdf(summary, wording, shown, outcome.edition, report))
    if "images" in kinds:
        objects += build_captures(outcome, pictures_of, failures)
    return Objects(objects)
