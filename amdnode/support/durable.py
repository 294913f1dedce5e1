"""Writes that survive a power cut."""

import os
from pathlib import Path


def write(path: Path, content: bytes | memoryview) -> None:
    """The whole file or, after an error, none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.write_bytes(content)
        sync(path, path.parent, path.parent.parent)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def sync(*paths: Path) -> None:
    """Flush files to the disk. A new or renamed file needs its folder flushed too."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
