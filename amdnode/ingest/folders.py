"""Sorts the DICOM files under some paths into studies."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from amdnode.ingest.header import Instance, Unidentifiable, identify
from amdnode.ingest.triage import subject_of


def files_under(paths: Iterable[Path]) -> list[Path]:
    found = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return list(dict.fromkeys(filter(Path.is_file, found)))


def find_studies(paths: Iterable[Path]) -> tuple[dict[str, list[Instance]], dict[Path, str]]:
    """The studies by date, and every file that belongs to none, with the reason. amdnode's own results are left out."""
    studies, skipped = defaultdict(list), {}
    for file in files_under(paths):
        try:
            instance = identify(file)
        except Unidentifiable as problem:
            skipped[file] = str(problem)
            continue
        if not instance.is_own_result:
            studies[instance.study_uid].append(instance)
    return dict(sorted(studies.items(), key=lambda item: subject_of(item[1]).taken or datetime.min)), skipped
