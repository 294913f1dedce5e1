"""Keeps finished work in the benchmark's own folder, under the name of all that it depends on."""

import hashlib
import pickle
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile

import amdnode
from amdnode.domain.lesions import LESIONS, Lesion
from amdnode.evaluation.running import detect_row

_PACKAGE = Path(amdnode.__file__).parent
_AFTER_DETECTION = ("analysis.py", "dirt.py", "measurements.py")
_LESION_BY_NAME = {lesion.name: lesion for lesion in LESIONS}


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        """The analysis compares lesions by identity."""
        return value.name if isinstance(value, Lesion) and value in LESIONS else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name):
        return _LESION_BY_NAME[name]


class Store:
    def __init__(self, folder, models, protocol):
        self._folder, self._models, self._protocol = folder, models, protocol
        shared = ("pipeline/*.py", "domain/*.py", "ingest/*.py", "nets/*.py", "grading/*.py", "evaluation/*.py")
        shared += ("dataset/tables.py", "dataset/keywords.py", "dataset/references.py")
        self._code = {kind: _source(*shared, f"{kind}/*.py") for kind in ("fundus", "oct")}
        searching = ("fundus/*.py", "nets/engine.py", "domain/arrays.py", "ingest/pictures.py")
        self._detection_code = _source(*searching, "evaluation/photographs.py", but=_AFTER_DETECTION)

    def results_file(self, part, staging_model, *inputs):
        """Any change of code, bundles, protocol or inputs gives another name."""
        kind = staging_model.split("-")[0]
        bundles = [bundle.identity for name, bundle in self._models.bundles.items() if name.startswith(kind)]
        key = _digest(self._code[kind], bundles, self._models.device, self._protocol.identity, inputs)
        return self._folder / "results" / f"{part}-{key}.pickle"

    def detect(self, row, photograph, models):
        """A photograph's detection outlasts any change of rule or threshold, and new weights of the staging model."""
        status = row.image.stat()
        inputs = (row.image, status.st_size, status.st_mtime_ns, row.mask, row.mask_values, row.eye, row.spacing_mm)
        file = self._folder / "detections" / self._detected_by / f"{_digest(inputs)}.pickle"
        if file.exists():
            return read(file)
        write(file, detected := detect_row(row, photograph, models))
        return detected

    @cached_property
    def _detected_by(self):
        bundles = {name: bundle for name, bundle in self._models.bundles.items() if name.startswith("fundus")}
        stage = bundles.pop("fundus-stage").metadata
        identities = [bundle.identity for bundle in bundles.values()]
        return _digest(self._detection_code, identities, stage.input_shape, stage.background_kept, self._models.device)


def read(file):
    with file.open("rb") as stream:
        return _Unpickler(stream).load()


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=file.parent, delete=False) as stream:
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    Path(stream.name).replace(file)


def _source(*patterns, but=()):
    found = [sorted(_PACKAGE.glob(pattern)) for pattern in patterns]
    assert all(found), f"some code has moved from {patterns}"
    return _digest([file.read_bytes() for files in found for file in files if file.name not in but])


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
