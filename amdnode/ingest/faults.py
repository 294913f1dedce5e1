"""Tells a fault of the machine from a fault of the file in hand."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from amdnode.domain.images import Bearing, Refusal

MISSING = "the file is missing or cannot be read from the disk; send the image again"
_FILE_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.EIO)
_CONTENT_ERRNOS = (None, errno.EINVAL, errno.EOVERFLOW)  # a decoder's own OSError, or a seek to a nonsensical offset
# OpenCV, OpenVINO, torch and pydicom's plugins report these in errors of their own.
_EXHAUSTED = re.compile(
    r"out of memory|(insufficient|not enough) memory|(unable to|failed to|can(no|')t) allocate|bad_alloc"
    r"|can't start new thread",
    re.IGNORECASE,
)


def is_machine_fault(error: BaseException) -> bool:
    """Whether the same file may well succeed later, or on another machine: the memory ran out, say."""
    return any(
        isinstance(cause, MemoryError | ImportError)
        or (isinstance(cause, OSError) and cause.errno not in (*_FILE_ERRNOS, *_CONTENT_ERRNOS))
        or (not isinstance(cause, OSError) and _EXHAUSTED.search(str(cause)))
        for cause in _causes(error)
    )


def is_unreadable(error: BaseException) -> bool:
    return any(isinstance(cause, OSError) and cause.errno in _FILE_ERRNOS for cause in _causes(error))


@contextmanager
def declining(reason: str, needs_bytes: int = 0) -> Iterator[None]:
    """Turns a reader's error into a Refusal, unless the machine is at fault.

    Decoders written in C report a failed allocation as bad data, so the file is blamed only if `needs_bytes` of
    memory can be had.
    """
    try:
        yield
    except Refusal:
        raise
    except Exception as error:  # each reader has errors of its own
        if is_machine_fault(error):
            raise
        if is_unreadable(error):
            raise Refusal(MISSING, Bearing.LOST) from error
        bytes(needs_bytes)  # raises MemoryError
        raise Refusal(reason, Bearing.LOST) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
