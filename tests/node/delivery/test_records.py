"""Results reach a record system by HL7 v2 and FHIR. The receivers and validators share no library with the node."""

import json
import ssl
from base64 import b64decode
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.mllp import AbstractHandler, MLLPServer
from hl7apy.parser import parse_message
from pydicom import dcmread

from amdnode.demo.pacs import free_port
from amdnode.grading.files import shipped_protocol
from amdnode.node.checks import test_destination as try_destination
from amdnode.node.delivery.outbox import Outbox
from amdnode.node.review import grades, verified
from amdnode.workers.local import run
from testkit import factory
from testkit.harness import Bench, serving
from testkit.peers import certificates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
AWKWARD = {"PatientName": "Müller|x~y&z^Zoë", "PatientID": "A|1^2&3", "AccessionNumber": "7\rOBX|9\x1c"}


class Receiver(AbstractHandler):
    def __init__(self, message, site):
        super().__init__(message)
        self.site = site

    def reply(self):
        self.site.messages.append(self.incoming_message)
        control_id = self.site.acknowledged or self.incoming_message.split("|")[9]
        return f"\x0bMSH|^~\\&|||||20270101||ACK^R01^ACK|1|P|2.5.1\rMSA|{self.site.code}|{control_id}|Zyxwv\r\x1c\r"


class FhirServer(BaseHTTPRequestHandler):
    """Keeps one resource for each conditional update's URL, as the standard has it."""

    def do_GET(self):
        self.answer(200, {"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1"})

    def do_POST(self):
        site, bundle = self.server.site, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        Bundle.model_validate(bundle)
        for entry in bundle["entry"]:
            (identifier,), kind = entry["resource"]["identifier"], entry["resource"]["resourceType"]
            condition = f"{kind}?identifier={identifier['system']}|{identifier['value']}"
            assert entry["request"] == {"method": "PUT", "url": condition}
            site.resources[entry["fullUrl"]] = entry["resource"]
        entries = [{"response": {"status": "200 OK"}} for _ in bundle["entry"]]
        self.answer(*site.reply or (200, {"resourceType": "Bundle", "type": "transaction-response", "entry": entries}))

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Site:
    """A ledger with real analyses, and a record system of each kind."""

    def __init__(self, stack, folder, models, tls=None, **options):
        self.messages, self.resources, self.code, self.acknowledged, self.reply = [], {}, "AA", None, None
        mllp = MLLPServer("127.0.0.1", free_port(), {"ORU^R01^ORU_R01": (Receiver, self)}, timeout=5)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(folder / "peer.pem", folder / "peer.key")
            mllp.socket = context.wrap_socket(mllp.socket, server_side=True)
        fhir = HTTPServer(("127.0.0.1", 0), FhirServer)
        fhir.site, self.models = self, models
        hl7 = {"name": "hl7", "host": "127.0.0.1", "port": stack.enter_context(serving(mllp)), "pdf": True}
        web = {"name": "fhir", "url": f"http://127.0.0.1:{stack.enter_context(serving(fhir))}"}
        settings = {
            "destinations": [],
            "hl7_destinations": [hl7 | options | ({"tls": tls} if tls else {})],
            "fhir_destinations": [web | options | {"patient_system": "urn:oid:1.2.3"}],
        }
        self.bench = stack.enter_context(closing(Bench(folder, **settings)))
        self.outboxes = [Outbox(self.bench.ledger, "AMDNODE", one) for one in self.bench.config.recipients]

    def analyse(self, *images):
        self.bench.take(*images)
        self.bench.work(lambda job: run(job, self.models, None, lambda _: None))

    def sign(self, study, version, grade, referral):
        bench, eyes = self.bench, factory.signature({"amd": grade}, referral).eyes
        grades.sign(bench.ledger, bench.config, "Zoë", grades.Submission(study, 1, version, eyes, "seen"))
        self.issue()

    def issue(self):
        verified.issue_due(self.bench.ledger, self.bench.config, shipped_protocol())

    def deliver(self):
        self.bench.now += 31
        for outbox in self.outboxes:
            while outbox.deliver_due():
                pass
        return [(row["pending"], row["sent"], row["refused"]) for row in self.bench.status()["destinations"]]

    def parsed(self, number=-1):
        parse_message(self.messages[number], validation_level=2).validate()
        return parse_message(self.messages[number], find_groups=False)

    def results(self, number=-1):
        """Each OBX's value and flag."""
        rows = [one.to_er7().split("|") for one in self.parsed(number).children if one.name == "OBX"]
        return {row[3].split("^")[0]: (row[5], row[8]) for row in rows}

    def stored(self, kind):
        found = [one for one in self.resources.values() if one["resourceType"] == kind]
        return {one["code"]["coding"][0]["code"]: one for one in found}


@pytest.fixture
def site_with(tmp_path, models):
    with ExitStack() as stack:
        yield lambda **options: Site(stack, tmp_path, models, **options)


@pytest.fixture
def site(site_with):
    return site_with()


def test_a_result_arrives_with_its_patient_grades_measurements_and_page_and_header_text_stays_text(site):
    site.analyse(factory.scan(**AWKWARD, StudyDate="20260203"))
    assert site.deliver() == [(0, 1, 0)] * 2
    (page,) = (dcmread(path) for path in site.bench.files("results") if path.name.startswith("DOC"))
    pdf = page.EncapsulatedDocument.rstrip(b"\0")

    message, results = site.parsed(), site.results()
    assert message.pid.pid_3.to_er7() == r"A\F\1\S\2\T\3^^^^MR"
    assert message.pid.pid_5.to_er7() == r"Müller\F\x\R\y\T\z^Zoë"
    assert message.obr.obr_18.to_er7().strip() == r"7 OBX\F\9"
    assert (message.obr.obr_7.to_er7(), message.obr.obr_25.to_er7()) == ("20260203", "P")
    assert results["referral"] == ("refer-routine^Routine referral, one eye only^99AMDNODE", "A")
    assert (results["OD-amd"][0].split("^")[0], results["OD-amd"][1]) == ("intermediate", "A")
    assert results["OS-referral"] == ("not-imaged^Not imaged, and so not assessed^99AMDNODE", "")
    assert b64decode(results["report"][0].split("^")[4]) == pdf
    assert results["conclusion"][0].startswith("Routine referral, one eye only.~")
    assert "not a certified medical device" in results["conclusion"][0]

    report, observations = site.stored("DiagnosticReport")["report"], site.stored("Observation")
    assert {one["resourceType"] for one in site.resources.values()} == {"DiagnosticReport", "Observation"}
    assert [site.resources[one["reference"]] for one in report["result"]] == list(observations.values())
    assert report["subject"]["identifier"].items() >= {"system": "urn:oid:1.2.3", "value": "A|1^2&3"}.items()
    assert (report["status"], b64decode(report["presentedForm"][0]["data"])) == ("preliminary", pdf)
    thickness = observations["OD-central_thickness_um"]
    assert thickness["code"]["coding"][1] == {"system": "http://loinc.org", "code": "57109-1"}
    assert 150 < thickness["valueQuantity"]["value"] == float(results["OD-central_thickness_um"][0]) < 400


def test_an_abstention_never_reads_as_normal(site):
    site.analyse(factory.photograph(PixelData=b"\0\0"))
    site.deliver()
    assert {flag for _, flag in site.results().values()} == {"A", ""}
    assert site.results()["OS-retinopathy"][0].startswith("not-graded^")
    flags = [one["interpretation"][0] for one in site.stored("Observation").values() if "interpretation" in one]
    assert {flag["coding"][0]["code"] for flag in flags} == {"A"}


def test_only_an_acceptance_of_that_very_message_counts_and_a_retry_is_the_same_message(site):
    site.analyse(factory.line())
    for site.code, site.acknowledged, site.reply in (
        ("AE", None, (422, {})),
        ("AR", None, (200, {"resourceType": "OperationOutcome"})),
        ("AA", "another", (200, {"entry": [{"response": {"status": "200 OK"}}]})),
    ):
        assert site.deliver() == [(1, 0, 0)] * 2
        assert len(site.bench.status()["problems"]) == 2
        assert "Zyxwv" not in str(site.bench.status())
    stored, site.acknowledged, site.reply = dict(site.resources), None, None
    assert (site.deliver(), site.bench.status()["problems"]) == ([(0, 1, 0)] * 2, [])
    assert (len(site.messages), len(set(site.messages)), site.resources) == (4, 1, stored)


def test_a_revision_corrects_the_report_and_withdraws_what_no_longer_holds(site):
    image = factory.line(ImageLaterality="R")
    site.analyse(image)
    site.deliver()
    image.update({"ImageLaterality": "L", "PatientID": "right one"})
    site.analyse(image)
    site.deliver()
    told = [(one.pid.pid_3.cx_1.to_er7(), one.obr.obr_25.to_er7()) for one in map(site.parsed, range(3))]
    assert told == [(wrong := told[0][0], "P"), (wrong, "X"), ("right one", "C")]
    assert site.parsed(0).obr.obr_3.to_er7() == site.parsed(1).obr.obr_3.to_er7()
    rows = [one.split("|") for one in site.messages[-1].split("\r") if one.startswith("OBX")]
    by_code = {row[3].split("^")[0]: row[11] for row in rows}
    assert (by_code["OD-amd"], by_code["OS-amd"], len(by_code)) == ("D", "C", len(rows))
    statuses = {code: one["status"] for code, one in site.stored("Observation").items()}
    assert (statuses["OD-amd"], statuses["OS-amd"]) == ("entered-in-error", "corrected")
    assert {one["subject"]["identifier"]["value"] for one in site.resources.values()} == {"right one"}
    assert sum(one["resourceType"] == "DiagnosticReport" for one in site.resources.values()) == 1


@pytest.mark.parametrize("signed_only", [False, True])
def test_a_signed_grade_is_final_even_if_its_file_was_lost_and_an_amendment_corrects_it(site_with, signed_only):
    def told():
        site.deliver()
        report, value = site.stored("DiagnosticReport")["report"], site.results()["OD-amd"]
        return site.parsed().obr.obr_25.to_er7(), report["status"], value[0].split("^")[0], value[1]

    site, image = site_with(signed_only=signed_only), factory.line()
    site.analyse(image)
    site.deliver()
    assert bool(site.messages) == bool(site.resources) != signed_only
    unsigned = set(site.bench.files("results"))
    site.sign(image.StudyInstanceUID, 0, "late", "urgent")
    for path in set(site.bench.files("results")) - unsigned:
        path.unlink()
    site.deliver()
    site.issue()
    assert told() == ("F", "final", "late", "AA")
    assert ("signed by Zoë" in site.messages[-1], "Unverified" in site.messages[-1]) == (True, False)
    assert "report" in site.results()
    site.sign(image.StudyInstanceUID, 1, "none", "none")
    assert told() == ("C", "corrected", "none", "N")


def test_a_report_that_was_held_up_never_overwrites_a_later_one(site):
    study = factory.study()
    site.analyse(factory.line(**study))
    site.code, site.reply = "AR", (503, {})
    site.deliver()
    site.analyse(factory.line(**study | {"ImageLaterality": "L"}))
    site.code, site.reply, site.messages = "AA", None, []
    assert site.deliver() == site.deliver() == [(0, 1, 0)] * 2
    assert ["Revision 2" in message for message in site.messages] == [True]


def test_a_study_without_a_patient_id_is_filed_under_no_one(site):
    site.analyse(factory.line(PatientID=""))
    assert (site.deliver(), site.messages, site.resources) == ([(0, 0, 1)] * 2, [], {})
    assert "no Patient ID" in site.bench.status()["refused"][0]["problem"]


@pytest.mark.parametrize(("authority", "trusted"), [("ca.pem", True), ("stranger.pem", False)])
def test_the_connection_test_verifies_tls(site_with, tmp_path, authority, trusted):
    certificates(tmp_path)
    config = site_with(tls={"ca": authority}).bench.config
    assert [try_destination(config, name)[0] for name in ("hl7", "fhir")] == [trusted, True]
