"""Holds what was found in each image out of memory, until the study's report needs it."""

import hashlib
import pickle
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from io import SEEK_END, BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile, SpooledTemporaryFile
from typing import Any

from amdnode.domain.lesions import LESIONS, Lesion
from amdnode.ingest.header import Instance

_IN_MEMORY_BYTES = 48_000_000
_LESIONS = {lesion.name: lesion for lesion in LESIONS}
_PLAIN_TYPES = {
    *(("builtins", name) for name in ("slice", "frozenset", "bytearray")),
    *(("numpy", name) for name in ("dtype", "ndarray")),
    *(("numpy._core.multiarray", name) for name in ("_reconstruct", "scalar")),
    ("numpy._core.numeric", "_frombuffer"),
}


class Shelf:
    """In `folder`, where a later analysis of the study finds it, or without one in a nameless temporary file.

    `method` names all that an entry depends on, beside its files. An entry that is damaged counts as absent.
    """

    def __init__(self, folder: Path | None, method: str, instances: Mapping[str, Instance]) -> None:
        self._folder, self._method, self._instances = folder, method, instances
        self._spill = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - see `close`
        self._spilled: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def put(self, sources: Sequence[Instance], entry: object) -> None:
        stream = BytesIO()
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(entry)
        content = stream.getbuffer()
        with suppress(OSError):  # the folder only saves time, so its faults must cost nothing else
            if path := self._path(sources):
                path.parent.mkdir(parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=path.parent, delete=False) as file:
                    file.writelines((content, _checksum(content)))
                Path(file.name).replace(path)
                return
        with self._lock:
            self._spilled[sources[0].uid] = self._spill.seek(0, SEEK_END), self._spill.write(content)

    def get(self, sources: Sequence[Instance]) -> Any:
        """None if there is no entry for exactly these files."""
        if place := self._spilled.get(sources[0].uid):
            with self._lock:
                self._spill.seek(place[0])
                content = self._spill.read(place[1])
            return _Unpickler(content, self._instances).load()
        with suppress(OSError, pickle.UnpicklingError, AttributeError, ImportError):  # the last two: a type has moved
            if (path := self._path(sources)) and (content := path.read_bytes())[-4:] == _checksum(content[:-4]):
                return _Unpickler(content, self._instances).load()
        return None

    def close(self) -> None:
        self._spill.close()

    def _path(self, sources: Sequence[Instance]) -> Path | None:
        if not self._folder or any(one.read_frames for one in sources):
            return None
        states = {one.uid: one.path.stat() for one in sources}
        files = sorted((uid, state.st_size, state.st_mtime_ns, state.st_ino) for uid, state in states.items())
        return self._folder / hashlib.sha256(repr((self._method, files)).encode()).hexdigest()


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> tuple[str, str] | None:
        """No header is stored, and a shipped lesion comes back as the very same object."""
        if isinstance(value, Instance):
            return "instance", value.uid
        return ("lesion", value.name) if isinstance(value, Lesion) and value in LESIONS else None


class _Unpickler(pickle.Unpickler):
    """It builds arrays and amdnode's own plain types, and calls nothing else."""

    def __init__(self, content: bytes, instances: Mapping[str, Instance]) -> None:
        super().__init__(BytesIO(content))
        self._known: dict[str, Mapping[str, object]] = {"instance": instances, "lesion": _LESIONS}

    def persistent_load(self, reference: Any) -> object:
        kind, name = reference
        return self._known[kind][name]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _PLAIN_TYPES:
            return super().find_class(module, name)
        if module.split(".")[:2] in (
            ["amdnode", part] for part in ("domain", "fundus", "ingest", "report", "pipeline")
        ):
            found = super().find_class(module, name)
            if isinstance(found, type) and (is_dataclass(found) or issubclass(found, Enum)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no plain type")
