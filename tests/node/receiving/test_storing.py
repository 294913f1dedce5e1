"""C-STORE on the wire: however a peer cuts it into PDUs it is stored whole, and what breaks the protocol is not."""

import socket
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationClassUIDNotification, MaximumLengthNotification
from pynetdicom.presentation import build_context
from pynetdicom.sop_class import Verification
from sqlalchemy import select

from amdnode.demo.pacs import free_port
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.receiving.listener import StorageScp
from testkit import factory
from testkit.factory import item
from testkit.harness import Bench
from testkit.tools import wait_for

PHOTOGRAPH, STORE, ECHO = uid.OphthalmicPhotography8BitImageStorage, 1, 3


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(Bench(tmp_path_factory.mktemp("bench"), listener={"port": free_port()})) as bench:
        listener = StorageScp(bench.config, bench.ledger)
        listener.start()
        yield bench
        listener.stop()


class Wire:
    def __init__(self, bench):
        request, contexts = (
            A_ASSOCIATE(),
            [build_context(one, uid.ExplicitVRLittleEndian) for one in (PHOTOGRAPH, Verification)],
        )
        contexts[0].context_id, contexts[1].context_id = STORE, ECHO
        request.application_context_name = "1.2.840.10008.3.1.1.1"
        request.calling_ae_title, request.called_ae_title = "PACS", "AMDNODE"
        request.presentation_context_definition_list = contexts
        request.user_information = [MaximumLengthNotification(), implementation := ImplementationClassUIDNotification()]
        implementation.implementation_class_uid = "1.2"
        self.socket = socket.create_connection(("127.0.0.1", bench.config.listener.port), timeout=20)
        self.socket.sendall(A_ASSOCIATE_RQ(request).encode())
        assert self.pdu()[0] == 2

    def pdu(self):
        with suppress(ConnectionResetError):
            if header := self.socket.recv(6, socket.MSG_WAITALL):
                return header[0], self.socket.recv(struct.unpack(">L", header[2:])[0], socket.MSG_WAITALL)
        return None, b""

    def answer(self, *pdus):
        with suppress(ConnectionError):
            self.socket.sendall(b"".join(struct.pack(">BxL", 4, len(body)) + body for body in pdus))
        kind, body = self.pdu()
        return decode(BytesIO(body[6:]), True, True) if kind == 4 else None

    def close(self):
        self.socket.close()


def fragments(content, is_command, size=1 << 20, context=STORE):
    parts = [content[start : start + size] for start in range(0, len(content), size)]
    flags = [is_command] * (len(parts) - 1) + [is_command | 2]
    return [struct.pack(">LBB", len(part) + 2, context, flag) + part for part, flag in zip(parts, flags, strict=True)]


def message(**attributes):
    image = factory.photograph(pixels=factory.fundus()[300:340, 300:340].copy(), **attributes)
    command = item(AffectedSOPClassUID=PHOTOGRAPH, CommandField=1, MessageID=513, Priority=0, CommandDataSetType=0)
    command.AffectedSOPInstanceUID = image.SOPInstanceUID
    return image, encode(command, True, True), encode(image, False, True)


@settings(max_examples=15)
@given(size=st.integers(7, 6000), per_pdu=st.integers(1, 5))
def test_an_object_is_stored_whole_however_it_is_cut_and_echoes_pass_between(bench, size, per_pdu):
    echo = encode(
        item(AffectedSOPClassUID=Verification, CommandField=0x30, MessageID=1, CommandDataSetType=0x101), True, True
    )
    with closing(Wire(bench)) as wire:
        for _ in range(2):
            before, (image, command, data) = set(bench.files("spool")), message(PatientName="Müller^Zoë")
            parts = fragments(command, 1, size) + fragments(data, 0, size)
            answer = wire.answer(*(b"".join(parts[at : at + per_pdu]) for at in range(0, len(parts), per_pdu)))
            assert (answer.Status, answer.MessageIDBeingRespondedTo) == (0, 513)
            assert answer.AffectedSOPInstanceUID == image.SOPInstanceUID
            (stored,) = set(bench.files("spool")) - before
            assert dcmread(stored) == image
            with bench.ledger.reading() as session:
                assert session.scalar(select(Study.patient_name).filter_by(uid=image.StudyInstanceUID)) == "Müller^Zoë"
            assert wire.answer(*fragments(echo, 1, size, ECHO)).CommandField == 0x8030


@pytest.mark.parametrize(
    "fault", ["no command", "wrong context", "no storage context", "overlong fragment", "endless command"]
)
def test_a_broken_exchange_is_dropped_and_stores_nothing(bench, fault):
    before, (_, command, data) = bench.files("spool"), message()
    pdus = {
        "no command": fragments(data, 0),
        "wrong context": fragments(command, 1) + fragments(data, 0, context=ECHO),
        "no storage context": fragments(command, 1, context=ECHO) + fragments(data, 0, context=ECHO),
        "overlong fragment": [*fragments(command, 1), fragments(data, 0)[0][:-10]],
        "endless command": fragments(bytes(100_000), 1, 1000),
    }[fault]
    with closing(Wire(bench)) as wire:
        assert wire.answer(*pdus) is None
    wait_for(lambda: not bench.files("incoming"))
    assert bench.files("spool") == before


def test_an_object_past_the_size_limit_is_dropped(bench, monkeypatch):
    monkeypatch.setattr("amdnode.node.receiving.listener.MOST_FILE_BYTES", 3000)
    before, (_, command, data) = bench.files("spool"), message()
    with closing(Wire(bench)) as wire:
        assert wire.answer(*fragments(command, 1), *fragments(data, 0, 1000)) is None
    assert bench.files("spool") == before


def test_writers_that_share_a_transaction_all_learn_that_it_failed(bench):
    def write(number):
        with pytest.raises(sqlite3.OperationalError):
            bench.ledger.write_together(
                lambda connection: connection.execute(f"SELECT no_{number}"), bench.config.data_dir
            )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(40)))
