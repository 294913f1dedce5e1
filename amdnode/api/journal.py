"""What a long run has finished, so that it can be resumed."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from amdnode.api.batch import Report
from amdnode.domain.visits import Patient

_NOBODY = Patient(id="", issuer="", birth_date="")
_REPORTS = TypeAdapter(list[Report])


class Journal:
    """A line for each input: a key, and its reports. Only the keys are held in memory.

    The file lies beside a table that names no patient, so it names none either.
    """

    def __init__(self, path: Path, settings: object, *, resume: bool) -> None:
        self._settings = settings
        self._file = open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        self._offsets: dict[bytes, int] = {}
        self._file.seek(end := 0)
        for line in self._file if resume else ():
            if line.endswith(b"\n"):  # the last may have been cut short
                self._offsets[line.partition(b" ")[0]] = end
                end += len(line)
        self._file.truncate(end)

    def key(self, files: Sequence[Path], context: object) -> bytes:
        """It changes with the files, the run's settings and `context`."""
        states = []
        for file in files:
            with suppress(OSError):
                status = file.stat()
                states.append((file, file.resolve(), status.st_size, status.st_mtime_ns))
        return hashlib.sha256(ascii((self._settings, states, context)).encode()).hexdigest().encode()

    def recall(self, key: bytes, patient: Patient | None) -> list[Report] | None:
        """None unless it was finished, and what it wrote is still there."""
        if key in self._offsets:
            self._file.seek(self._offsets[key])
            with suppress(ValueError):
                reports = _REPORTS.validate_python(json.loads(self._file.readline().partition(b" ")[2]))
                if all(path.exists() for report in reports for path in report.written):
                    return [_filed_under(patient or _NOBODY, report) for report in reports]
        return None

    def record(self, key: bytes, reports: list[Report]) -> None:
        nameless = _REPORTS.dump_python([_filed_under(_NOBODY, report) for report in reports])
        # Python's own encoder, since a file's name need not be valid UTF-8.
        self._file.write(b"%s %s\n" % (key, json.dumps(nameless, default=str).encode()))
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _filed_under(patient: Patient, report: Report) -> Report:
    return report.model_copy(update={"visit": report.visit and report.visit.model_copy(update={"patient": patient})})
