"""`amdnode.analyze` and `amdnode.analyze_each`. They work in the calling process, and start no other."""

import os
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from amdnode.api.batch import Batch, Options, Report
from amdnode.domain.results import StudyResult
from amdnode.grading.files import load_protocol
from amdnode.ingest.inputs import Spacing
from amdnode.nets.bundle import site_lesion_names
from amdnode.nets.device import Device, require_device
from amdnode.nets.engine import Models
from amdnode.support.errors import UserError
from amdnode.workers.local import AnalysisFailed, Job, Product, run

__all__ = ["Report", "StudyResult", "UserError", "analyze", "analyze_each"]

type AnyPath = str | os.PathLike[str]
type Inputs = AnyPath | Dataset | Iterable[AnyPath | Dataset]


def analyze(
    paths: Inputs,
    *,
    out: AnyPath | None = None,
    models: AnyPath | None = None,
    protocols: AnyPath | None = None,
    device: Device = "auto",
    lines: bool = False,
    spacing_mm: Spacing | None = None,
) -> list[StudyResult]:
    """Grade files, folders or pydicom datasets, and return a result for each study.

    Result objects are written only if `out` names a folder. A file that is skipped gives a warning.
    """
    reports = analyze_each(
        paths, out=out, models=models, protocols=protocols, device=device, lines=lines, spacing_mm=spacing_mm
    )
    return [report.result for report in reports]


def analyze_each(
    paths: Inputs,
    *,
    out: AnyPath | None = None,
    models: AnyPath | None = None,
    protocols: AnyPath | None = None,
    device: Device = "auto",
    lines: bool = False,
    spacing_mm: Spacing | None = None,
) -> Iterator[Report]:
    """As `analyze`, but one study at a time, and each result with the files that it came from."""
    listed = [paths] if isinstance(paths, str | os.PathLike | Dataset) else paths
    given = [one if isinstance(one, Dataset) else Path(one).expanduser() for one in listed]
    for path in given:
        if isinstance(path, Path):
            path.stat()  # a mistyped path raises, and is not just skipped
    require_device(device)
    loaded, rules = _models(_path(models), device), _path(protocols)
    protocol = load_protocol(rules, site_lesion_names(_path(models))) if rules else None

    def analyse(job: Job) -> Product:
        if isinstance(product := run(job, loaded, protocol, lambda _: None), AnalysisFailed):
            raise product
        return product

    batch = Batch(given, Options(_path(out), lines=lines, spacing_mm=spacing_mm), analyse, _warn)
    return (report for one in batch.inputs for report in batch.run(one))


@lru_cache(1)
def _models(folder: Path | None, device: Device) -> Models:
    return Models(folder, device)


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser().resolve()


def _warn(path: Path, reason: str) -> None:
    warnings.warn(f"Skipped {path}: {reason}.", stacklevel=2)
