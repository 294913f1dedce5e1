"""C-STORE requests, from the socket straight to the disk.

pynetdicom negotiates the association and answers everything else. Its own way for an object costs two polling threads
and a dozen copies, which take several times as long as storing it. There is no public hook at that level, so Connection
replaces private members of pynetdicom, whose version is pinned to the one tested.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, UID
from pynetdicom import AllStoragePresentationContexts

from amdnode.node.network import SILENCE_SECONDS, acknowledge_at_once

STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}
_P_DATA, _IS_COMMAND, _IS_LAST = 4, 1, 2
_CLASS, _FIELD, _MESSAGE, _ANSWERS, _DATA_SET, _STATUS = 0x0002, 0x0100, 0x0110, 0x0120, 0x0800, 0x0900
_INSTANCE, _MOVER, _MOVER_MESSAGE = 0x1000, 0x1030, 0x1031
_STORE_REQUEST, _STORE_RESPONSE, _NO_DATA_SET = b"\x01\x00", b"\x01\x80", b"\x01\x01"
_ESTABLISHED, _CLOSING, _CONNECTION_CLOSED = "Sta6", "Sta13", "Evt17"  # of the standard's state machine
_MOST_COMMAND_BYTES = 1 << 14
_MOST_MESSAGE_BYTES = 1 << 24
_BUFFER_BYTES = 1 << 19
_TICK_SECONDS = 0.1
_FLUSH_BYTES = 1 << 22


@dataclass(frozen=True)
class Request:
    context: int
    syntax: UID
    command: dict[int, bytes]  # by element number

    @property
    def mover(self) -> tuple[str, int]:
        """The AE title and message ID of the C-MOVE that caused it, if one did."""
        title = self.command.get(_MOVER, b"").decode("latin-1").strip(" \0")
        return title, int.from_bytes(self.command.get(_MOVER_MESSAGE, b""), "little")

    def file_header(self) -> bytes:
        uids = {2: self.command[_CLASS], 3: self.command[_INSTANCE], 0x10: self.syntax.encode()}
        body = struct.pack("<HH2sHL2s", 2, 1, b"OB", 0, 2, b"\0\1")
        for element, uid in (uids | {0x12: PYDICOM_IMPLEMENTATION_UID.encode()}).items():
            body += struct.pack("<HH2sH", 2, element, b"UI", len(uid) + len(uid) % 2) + uid + b"\0" * (len(uid) % 2)
        return bytes(128) + b"DICM" + struct.pack("<HH2sHL", 2, 0, b"UL", 4, len(body)) + body

    def response(self, status: int) -> bytes:
        values = {
            _CLASS: self.command[_CLASS],
            _FIELD: _STORE_RESPONSE,
            _ANSWERS: self.command[_MESSAGE],
            _DATA_SET: _NO_DATA_SET,
            _STATUS: status.to_bytes(2, "little"),
            _INSTANCE: self.command[_INSTANCE],
        }
        body = b"".join(struct.pack("<HHL", 0, element, len(value)) + value for element, value in values.items())
        body = struct.pack("<HHLL", 0, 0, 4, len(body)) + body
        return (
            struct.pack(">BxLLBB", _P_DATA, len(body) + 6, len(body) + 2, self.context, _IS_COMMAND | _IS_LAST) + body
        )


class Dropped(Exception):
    """The peer left, fell silent, broke the protocol or passed a limit."""


class TooLarge(Dropped):
    """The object is past the size limit."""


class Connection:
    """An association's socket, in the thread that pynetdicom reads it in. `store` gives each request its status."""

    def __init__(self, association: Any, store: Callable[[Connection, Request], int]) -> None:
        self.association, self._store = association, store
        self._dul = association.dul
        self._socket = self._dul.socket.socket
        self._socket.settimeout(_TICK_SECONDS)
        self._buffer, self._unread = memoryview(bytearray(_BUFFER_BYTES)), memoryview(b"")
        self._left_in_pdu = self._handed_on = 0
        self._dul._is_transport_event, self._dul.socket.recv = self._poll, self._hand_on

    def receive(self, request: Request, path: Path, most_bytes: int) -> bytes:
        """Writes a DICOM file, and gives the start of its data set. After an OSError, too, all has been read."""
        parts = self._data_set(request, most_bytes)
        try:
            with path.open("xb", buffering=0) as file:
                head = bytes(next(parts, b""))
                size = flushed = _write(file, request.file_header() + head)
                for part in parts:
                    size += _write(file, part)
                    if size > flushed + _FLUSH_BYTES:  # the disk starts on it while the rest arrives
                        os.posix_fadvise(file.fileno(), flushed, size - flushed, os.POSIX_FADV_DONTNEED)
                        flushed = size
        except OSError:
            deque(parts, maxlen=0)
            raise
        return head

    def _poll(self) -> bool:
        """Stands in for pynetdicom's look at the socket. True if something came."""
        dul, state = self._dul, self._dul.state_machine.current_state
        if not self._unread and not dul.socket.ready:
            if state == _CLOSING:
                dul.socket.close()
            return state == _CLOSING
        if not dul.event_queue.empty():
            return False  # pynetdicom must first handle the last PDU, which decides who reads the next
        if state == _ESTABLISHED and not self.association.dimse.message:
            self._handed_on = 0
            self.association._reactor_checkpoint.clear()  # or it would wake a thousand times a second
            try:
                self._serve()
            except Dropped, OSError:
                self._unread = memoryview(b"")
                dul.event_queue.put(_CONNECTION_CLOSED)
            finally:
                dul._idle_timer.restart()
                self.association._reactor_checkpoint.set()
            if not self._unread:
                return True
        dul._read_pdu_data()
        return True

    def _serve(self) -> None:
        """Until the peer pauses, or sends something else: that is left unread."""
        contexts = {one.context_id: one for one in self.association.accepted_contexts}
        while not self.association.is_aborted and (self._unread or self._fill()):
            if not (found := self._store_command()):
                return
            context = contexts.get(found[0])
            if not context or context.abstract_syntax not in STORAGE_CLASSES:
                raise Dropped
            request = Request(found[0], context.transfer_syntax[0], found[1])
            self._socket.sendall(request.response(self._store(self, request)))
            acknowledge_at_once(self._socket)

    def _store_command(self) -> tuple[int, dict[int, bytes]] | None:
        seen, encoded, flags = bytearray(), b"", 0
        while not flags & _IS_LAST:
            if not (fragment := self._fragment(seen)):
                break
            size, context, flags = fragment
            if not flags & _IS_COMMAND or len(seen) + size > _MOST_COMMAND_BYTES:
                raise Dropped
            seen += (part := self._read(size))
            encoded += part
        else:
            command = _elements(encoded)
            if command.get(_FIELD) == _STORE_REQUEST:
                if command.get(_DATA_SET, _NO_DATA_SET) == _NO_DATA_SET or {_CLASS, _MESSAGE, _INSTANCE} - {*command}:
                    raise Dropped
                return context, command
        self._unread, self._left_in_pdu = memoryview(seen + self._unread), 0
        return None

    def _data_set(self, request: Request, most_bytes: int) -> Iterator[memoryview]:
        flags = 0
        while not flags & _IS_LAST:
            size, context, flags = self._fragment(bytearray()) or (0, 0, 0)
            if context != request.context or flags & _IS_COMMAND:
                raise Dropped
            if (most_bytes := most_bytes - size) < 0:
                raise TooLarge
            yield from self._parts(size)
        if self._left_in_pdu:
            raise Dropped

    def _fragment(self, seen: bytearray) -> tuple[int, int, int] | None:
        """The next fragment's size, context and flags; None at a PDU of another kind. `seen` gets what was read."""
        if not self._left_in_pdu:
            seen += (header := self._read(6))
            kind, self._left_in_pdu = struct.unpack(">BxL", header)
            if kind != _P_DATA:
                return None
        seen += (header := self._read(6))
        size, context, flags = struct.unpack(">LBB", header)
        self._left_in_pdu -= 4 + size
        if size < 2 or self._left_in_pdu < 0:
            raise Dropped
        return size - 2, context, flags

    def _hand_on(self, size: int) -> bytes:
        """What pynetdicom reads. It holds a whole message in memory, and treats a short read as a closed connection."""
        self._handed_on += size
        try:
            return self._read(size) if self._handed_on <= _MOST_MESSAGE_BYTES else b""
        except Dropped:
            return b""

    def _read(self, size: int) -> bytes:
        return b"".join(map(bytes, self._parts(size)))

    def _parts(self, size: int) -> Iterator[memoryview]:
        """Each is good until the next is asked for."""
        while size:
            silent = 0.0
            while not self._unread and not self._fill():
                silent += _TICK_SECONDS
                if silent > SILENCE_SECONDS or self.association.is_aborted:
                    raise Dropped
            part, self._unread = self._unread[:size], self._unread[size:]
            size -= len(part)
            yield part

    def _fill(self) -> bool:
        """False if nothing came within a tick."""
        try:
            count = self._socket.recv_into(self._buffer)
        except TimeoutError:
            return False
        except OSError:
            count = 0
        if not count:
            raise Dropped
        self._unread = self._buffer[:count]
        return True


def _write(file: FileIO, content: bytes | memoryview) -> int:
    done = 0
    while done < len(content):
        done += file.write(content[done:])
    return done


def _elements(command: bytes) -> dict[int, bytes]:
    """A command is always in implicit little endian, and all of group 0."""
    found, start = {}, 0
    while start + 8 <= len(command):
        element, size = struct.unpack_from("<2xHL", command, start)
        found[element] = command[start + 8 : start + 8 + size]
        start += 8 + size
    return found
