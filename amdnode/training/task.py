"""What a model is trained on, and for how long."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from amdnode.dataset.tables import Corpus, Row
from amdnode.domain.arrays import Floats, Pixels
from amdnode.nets.bundle import Bundle, read_bundle
from amdnode.nets.device import choose_device
from amdnode.nets.engine import Model
from amdnode.nets.metadata import CLASSIFIER, AddedLesion, NetworkDef
from amdnode.support.errors import UserError

UNKNOWN = float("nan")


class TooFewLabels(UserError):
    """The folder cannot train this model, though it may train others."""


@dataclass(frozen=True)
class Example:
    """A network's input and its target: a value or a map for each output, UNKNOWN where there is no label."""

    image: Pixels
    target: Floats
    load: dict[str, float] = field(default_factory=dict)  # of outlined lesions, for calibration
    row: Row | None = None  # if it shows that row's image unchanged


@dataclass(frozen=True)
class OperatingTarget:
    """Where a classifier's abstain band lies on validation data."""

    sensitivity: float  # the share of positives that score above the band's lower edge
    specificity: float  # the share of negatives that score below its upper edge
    doubt: float = 1  # the largest share of images in the band; the upper edge gives way
    lesions: tuple[str, ...] = ()  # whose outlined load adds to the score


@dataclass(frozen=True)
class Likelihood:
    """For an output that is present when it is more likely than not. Fine-tuning keeps its lower edge in place."""

    absent_below: float
    present_from: float = 0.5
    rarer: float = 1  # how many times lower its odds are among a clinic's patients than in the public collections
    least_auc: float = 0  # if given, the output is reported only where validation shows it to be this good
    lesions: tuple[str, ...] = ()  # whose outlined load adds to the score


@dataclass(frozen=True)
class Tuning:
    """How a trained model goes on learning."""

    steps: int
    learning_rate: float
    rate_factor: Mapping[str, float]  # how many times as fast a part learns, by the start of its name; the rest at 1


def by_collection[AnyRow: Row](
    weight: float, rows: Iterable[AnyRow], power: float = 0.5
) -> list[tuple[float, list[AnyRow]]]:
    """Groups for `Task.pick` that share a weight by a power of their sizes, so that a small collection counts."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.collection].append(row)
    total = sum(len(own) ** power for own in groups.values())
    return [(weight * len(own) ** power / total, own) for own in groups.values()]


class Task(ABC):
    name: ClassVar[str]
    outputs: tuple[str, ...]
    input_shape: tuple[int, int, int]
    network: NetworkDef = NetworkDef.of(CLASSIFIER)  # its channels follow from the two above
    background_kept: float = 0  # see fundus.field.enhance
    steps: ClassVar[int]
    batch_size: ClassVar[int]
    learning_rate: ClassVar[float]
    initial: Bundle | None = None  # the full recipe starts from these weights, if given, and else from ImageNet's
    initial_share: ClassVar[float] = 0  # of those weights in the result: a short run forgets less that way
    weight_decay: ClassVar[float] = 0.02
    averaged_share: ClassVar[float] = 0  # if given, the weights are a moving average over about this share of the steps
    tuning: ClassVar[Tuning] = Tuning(
        400, 1e-4, {"encoder.conv1": 0, "encoder.bn1": 0, "encoder.layer1": 0, "steps": 10, "head": 10, "net._fc": 10}
    )
    goals: ClassVar[Mapping[str, OperatingTarget | Likelihood]] = {}  # empty for a segmenter
    mirror_signs: tuple[int, ...] = ()  # see the bundle's metadata
    lines: ClassVar[int] = 0  # this many of a segmenter's first outputs are lines: one row in each column, or none
    emphasis: ClassVar[dict[str, float]] = {}  # for outputs so rare that "never" would be the easiest answer

    def __init__(self, corpus: Corpus, cache: Path, bundles: Sequence[Path] = (), start: Bundle | None = None) -> None:
        """`bundles` are the folders to search for models that label or calibrate this one. `start` is fine-tuned."""
        self.start = start
        self.corpus = corpus.reliable()
        self.bundles = bundles
        self._cache = cache
        self._models: dict[str, Model] = {}
        if start:  # it stays the network that it is
            metadata = start.metadata
            self.network, self.input_shape = start.network, metadata.input_shape
            self.background_kept = metadata.background_kept
            if self.goals:
                self.outputs, self.mirror_signs = metadata.outputs, metadata.mirror_signs

    @property
    def network_def(self) -> NetworkDef:
        return self.network.with_channels(self.input_shape[0], len(self.outputs))

    @property
    def teachers(self) -> dict[str, str]:
        """The other bundles that have labelled examples for it."""
        return {name: model.bundle.identity for name, model in self._models.items()}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_models": {}}  # each process loads its own

    @property
    @abstractmethod
    def has_labels(self) -> bool:
        """Whether the folder holds what only a person can give this model."""

    @abstractmethod
    def draw(self, rng: Generator) -> Example:
        """A random, augmented example."""

    @abstractmethod
    def held_out(self) -> Iterator[Example]:
        """The same examples on every call, at the size that the model is served at."""

    @classmethod
    def parts(cls, corpus: Corpus) -> tuple[Corpus, Corpus]:
        """The train split's rows to fit on, and those of the patients who are held out."""
        return corpus.select("fit"), corpus.select("validation")

    def unpacked(self, targets: Any) -> Any:
        """A batch of drawn targets, as a tensor on the network's device, in the form of the held-out ones."""
        return targets

    def site_lesions(self) -> dict[str, AddedLesion]:
        return {}

    def cached[AnyRow: Row](
        self, prepare: Callable[[AnyRow], NDArray[Any]], row: AnyRow, version: str = ""
    ) -> NDArray[Any]:
        """`prepare(row)`, computed once for each state of the row, its files, the network's input and `version`."""
        files = [value for _, value in row if isinstance(value, Path)]
        if missing := [file for file in files if not file.exists()]:
            raise UserError(f"{missing[0]} is named in the table but missing. Training needs the whole folder.")
        state = f"{row!r}{[file.stat().st_mtime_ns for file in files]}{self.input_shape}{self.background_kept}{version}"
        path = self._cache / prepare.__name__.strip("_") / f"{hashlib.sha256(state.encode()).hexdigest()[:24]}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, prepare(row))
            partial.replace(path)
        return np.asarray(np.load(path, mmap_mode="r"))

    def other_model(self, name: str) -> Model:
        if name not in self._models:
            folder = next(folder / name for folder in self.bundles if (folder / name).is_dir())
            self._models[name] = Model(read_bundle(folder), choose_device("auto"))
        return self._models[name]

    def pick[Item](self, rng: Generator, *groups: tuple[float, Sequence[Item]]) -> Item:
        """One item, from a group chosen by weight. Empty groups are passed over."""
        weights = np.array([weight if items else 0 for weight, items in groups])
        if not weights.any():
            raise TooFewLabels(f"The folder has too few labelled images to train and validate {self.name}.")
        _, items = groups[rng.choice(len(groups), p=weights / weights.sum())]
        return items[int(rng.integers(len(items)))]

    def labels(self, **known: float | None) -> Floats:
        values = [known.get(name) for name in self.outputs]
        return np.array([UNKNOWN if value is None else value for value in values], np.float32)
