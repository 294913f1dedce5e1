"""Sends records as HL7 v2 messages over MLLP."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import hl7
import structlog
from hl7.mllp import InvalidBlockError, open_hl7_connection

from amdnode.config.destinations import Hl7Destination
from amdnode.node.delivery import answers
from amdnode.node.delivery.answers import Answer, Disposition, Parcel
from amdnode.node.network import CONNECT_SECONDS, SILENCE_SECONDS, Unreachable
from amdnode.node.tls import client_context
from amdnode.report.hl7 import Parties, message, withdrawal

log = structlog.get_logger()
# An acknowledgement's text may name the patient, so only its code is kept.
_ERROR = Answer(Disposition.FAILED, "the destination acknowledged with an error (AE or CE); see its log")
_REJECT = Answer(Disposition.UNAVAILABLE, "the destination rejected the message (AR or CR); see its log")
_ANSWERS = {"AA": answers.ACCEPTED, "CA": answers.ACCEPTED, "AE": _ERROR, "CE": _ERROR, "AR": _REJECT, "CR": _REJECT}
_SILENT = Answer(Disposition.UNAVAILABLE, "the destination did not acknowledge the message; see its log")


class MllpTransport:
    """Each message has a connection of its own."""

    def __init__(self, title: str, destination: Hl7Destination) -> None:
        self._destination, self._where = destination, f"{destination.host}:{destination.port}"
        names = destination.receiving_application, destination.receiving_facility, destination.assigning_authority
        self._parties = Parties(title, *names)

    @contextmanager
    def open(self) -> Iterator[answers.Send]:
        yield self._send

    def probe(self) -> None:
        async def connect() -> None:
            async with self._connected():
                pass

        asyncio.run(connect())

    def check(self) -> str:
        self.probe()
        return f"{self._where} takes a connection; no message was sent"

    def _send(self, parcel: Parcel) -> Answer:
        record = parcel.record
        assert record
        if record.misfiled_under:
            answer = asyncio.run(self._exchange(withdrawal(record, record.misfiled_under, self._parties)))
            if answer.disposition is Disposition.UNAVAILABLE:
                return answer
            if answer.problem:  # the right patient's result must go all the same
                log.error("misfiled result not withdrawn", destination=self._destination.key, study=record.study_uid)
        return asyncio.run(self._exchange(message(record, self._parties)))

    async def _exchange(self, sent: hl7.Message) -> Answer:
        """Whatever acknowledges another message is passed over."""
        async with self._connected() as (reader, writer):
            with suppress(OSError, EOFError, ValueError, InvalidBlockError):
                async with asyncio.timeout(SILENCE_SECONDS):
                    writer.writemessage(sent)
                    await writer.drain()
                    while True:
                        with suppress(hl7.ParseException, LookupError):
                            reply = await reader.readmessage()
                            if reply["MSA.2"] == sent["MSH.10"]:
                                return _ANSWERS.get(reply["MSA.1"], _SILENT)
        return _SILENT

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[tuple[Any, Any]]:
        peer = self._destination
        tls = client_context(peer.tls) if peer.tls else None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                reader, writer = await open_hl7_connection(
                    peer.host, peer.port, encoding="utf-8", encoding_errors="replace", ssl=tls
                )
        except OSError:
            suspects = "both sides' TLS certificates" if tls else "any firewall"
            remedy = f"check that it is running, its host and port, and {suspects}"
            raise Unreachable(f"{self._where} does not answer; {remedy}") from None
        try:
            yield reader, writer
        finally:
            writer.close()
            with suppress(OSError):
                await asyncio.wait_for(writer.wait_closed(), CONNECT_SECONDS)
