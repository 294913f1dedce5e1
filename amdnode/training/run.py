"""One model from a labelled folder to a bundle: what may learn, the training, and the export."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from amdnode.dataset.tables import Corpus
from amdnode.nets.architectures import Classifier, Net
from amdnode.nets.bundle import SITE, Bundle, read_bundle, shipped_models
from amdnode.nets.metadata import Metadata
from amdnode.training.export.bundle import Track, export
from amdnode.training.export.calibrate import LEAST_TO_CALIBRATE
from amdnode.training.fit import Schedule, fit
from amdnode.training.folds import FOLDS, Answers, camera_folds, predict
from amdnode.training.fundus.stage import FundusStage
from amdnode.training.last_layer import refit_last_layer
from amdnode.training.recipes import TASKS
from amdnode.training.task import Example, Task, TooFewLabels

type Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class TrainingRun:
    corpus: Corpus
    start: Path | None  # the bundles to fine-tune; None to start from ImageNet
    out: Path
    work: Path
    steps: int | None
    further: bool = False  # train `start` on by the full recipe, rather than fine-tune it

    def train(self, name: str, progress: Progress, track: Track) -> Metadata:
        start = None if self.further else self._start_of(name)
        others = (self.out, self.start or shipped_models())
        fitting, validation = (
            TASKS[name](part, self.work / "cache", others, start) for part in TASKS[name].parts(self.corpus)
        )
        fitting.initial = self._start_of(name) if self.further else None
        if not fitting.has_labels:
            raise TooFewLabels(f"The train split has no labels for {name}.")
        if not (examples := list(track(validation.held_out()))) and fitting.goals:  # a segmenter needs no calibration
            raise TooFewLabels(f"No validation patient has the labels that {name} needs. Add more patients.")
        schedule = Schedule.of(fitting, self.steps, _tunable(validation, examples))
        net = self._fit(fitting, schedule, progress)
        folds = []
        if isinstance(fitting, FundusStage) and not self.start:  # a bundle's weights may have seen every camera
            folds = list(self._folds(fitting, schedule, progress))
        # A bundle in use is replaced only by a whole one.
        self.out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=self.out) as unfinished:
            metadata = export(net, fitting, schedule, examples, Path(unfinished, name), track, folds)
            shutil.rmtree(self.out / name, ignore_errors=True)
            Path(unfinished, name).rename(self.out / name)
        return metadata

    def _fit(self, task: Task, schedule: Schedule, progress: Progress) -> Net:
        with progress(schedule.steps) as update:
            net = fit(task, schedule, self.work / f"{task.name}-{_fingerprint(task, schedule)}.pt", update)
        if isinstance(task, FundusStage) and isinstance(net, Classifier) and not task.start:
            refit_last_layer(net, task.weighted_examples())
        return net

    def _folds(self, task: FundusStage, schedule: Schedule, progress: Progress) -> Iterator[Answers]:
        everyone = FundusStage(self.corpus.select("train"), self.work / "cache", task.bundles)
        for left_out in camera_folds(everyone.rows):
            others = Corpus([row for row in task.corpus.photos if row.collection not in left_out], [])
            fold = FundusStage(others, self.work / "cache", task.bundles)
            net = self._fit(fold, Schedule.of(fold, max(1, schedule.steps // FOLDS)), progress)
            rows = [row for row in everyone.rows if row.collection in left_out]
            yield Answers(rows, predict(net, map(everyone.view, rows)), list(map(everyone.load, rows)))

    def _start_of(self, name: str) -> Bundle | None:
        if not self.start:
            return None
        is_new = name == SITE and not (self.start / name).exists()
        return read_bundle(self.start / ("fundus-segment" if is_new else name))


def _tunable(task: Task, examples: list[Example]) -> tuple[str, ...]:
    """If a classifier has outputs that this folder cannot calibrate, they must not move: then only these learn."""
    if not task.start or not task.goals:
        return ()
    targets = np.stack([example.target for example in examples])
    enough = np.minimum(*((targets == label).sum(axis=0) for label in (0, 1))) >= LEAST_TO_CALIBRATE
    enough &= [name in task.start.metadata.calibration for name in task.outputs]
    if not enough.any():
        needs = f"at least {LEAST_TO_CALIBRATE} with and {LEAST_TO_CALIBRATE} without a finding"
        raise TooFewLabels(f"{task.name} cannot be calibrated: the validation images need {needs}. Add more patients.")
    return () if enough.all() else tuple(name for name, fits in zip(task.outputs, enough, strict=True) if fits)


def _fingerprint(task: Task, schedule: Schedule) -> str:
    """A checkpoint resumes only the run that wrote it."""
    rows = [*task.corpus.photos, *task.corpus.scans]
    masks = [row.mask.stat().st_mtime_ns for row in rows if row.mask and row.mask.exists()]
    facts = (
        rows,
        masks,
        task.outputs,
        task.network_def,
        task.input_shape,
        task.start and task.start.identity,
        task.initial and task.initial.identity,
        schedule.only,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
