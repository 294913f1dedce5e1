"""A STOW-RS reply counts as a delivery only if it names the object as stored."""

from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from amdnode.node.delivery.outbox import Outbox
from testkit.factory import item
from testkit.harness import Bench, serving

JSON = "application/dicom+json"


def stored(uid):
    return item(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID=uid)]).to_json()


def failed(reason):
    return lambda uid: item(FailedSOPSequence=[item(ReferencedSOPInstanceUID=uid, FailureReason=reason)]).to_json()


def stored_as_xml(uid):
    value = (
        f'<DicomAttribute keyword="ReferencedSOPInstanceUID" vr="UI"><Value number="1">{uid}</Value></DicomAttribute>'
    )
    sequence = (
        f'<DicomAttribute keyword="ReferencedSOPSequence" vr="SQ"><Item number="1">{value}</Item></DicomAttribute>'
    )
    return f"<NativeDicomModel>{sequence}</NativeDicomModel>"


@pytest.mark.parametrize(
    ("status", "media_type", "body", "state"),
    [
        (200, JSON, stored, "sent"),
        (200, "Application/DICOM+json; charset=utf-8", stored, "sent"),
        (200, "application/dicom+xml", stored_as_xml, "sent"),
        (200, JSON, lambda _: stored("1.2.3"), "pending"),
        (200, JSON, lambda _: "[", "pending"),
        (200, "text/html", lambda _: "<p>Please log in", "pending"),
        (202, JSON, failed(0xA700), "pending"),
        (409, JSON, failed(45071), "pending"),  # in the range of DIMSE warnings
        (409, JSON, failed(0xA900), "refused"),
        (307, JSON, stored, "pending"),
        (429, JSON, stored, "pending"),
    ],
)
def test_a_reply(tmp_path, status, media_type, body, state):
    class Archive(BaseHTTPRequestHandler):
        def do_POST(self):
            hosts.append(self.headers["Host"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body(uid).encode())

    hosts = []
    with serving(HTTPServer(("127.0.0.1", 0), Archive)) as port:
        web = [{"name": "web", "url": f"http://127.0.0.1:{port}"}]
        with closing(Bench(tmp_path, destinations=[], web_destinations=web)) as bench:
            (uid,) = bench.report("SR")
            Outbox(bench.ledger, "AMDNODE", bench.config.recipients[0]).deliver_due()
            assert (bench.status()["destinations"][0][state], hosts) == (1, [f"127.0.0.1:{port}"])
