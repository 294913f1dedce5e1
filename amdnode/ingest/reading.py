"""Reads DICOM files without believing the lengths that their elements state."""

import io
import os
from pathlib import Path
from typing import Any

from pydicom import FileDataset, dcmread
from pydicom.filereader import read_partial


class _BoundedFile(io.BufferedReader):
    """Python allocates all that a read asks for. A damaged length of 4 GB would then pass for a lack of memory."""

    def __init__(self, name: str, mode: str = "rb") -> None:
        super().__init__(io.FileIO(name, mode))
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


def read_file(path: Path, **options: Any) -> FileDataset:
    """As `pydicom.dcmread` or, given `stop_when`, as its `read_partial`."""
    with _BoundedFile(str(path)) as file:
        dataset = read_partial(file, **options) if "stop_when" in options else dcmread(file, **options)
    if dataset.fileobj_type is open:  # with which pydicom reads deferred elements
        dataset.fileobj_type = _BoundedFile
    return dataset
