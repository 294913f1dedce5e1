"""A record system just large enough for the demo: it acknowledges HL7 messages, and keeps them in memory."""

import threading
from socketserver import StreamRequestHandler, TCPServer

import hl7
from hl7.client import CR, EB, SB

from amdnode.demo.pacs import LOOPBACK


class _MllpHandler(StreamRequestHandler):
    server: Ehr

    def handle(self) -> None:
        block = b""
        while not block.endswith(EB + CR):
            if not (part := self.request.recv(1 << 16)):
                return
            block += part
        self.server.received.append(text := block.strip(SB + EB + CR).decode())
        self.wfile.write(SB + str(hl7.parse(text).create_ack()).encode() + EB + CR)


class Ehr(TCPServer):
    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _MllpHandler)
        self.port = self.server_address[1]
        self.received: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
