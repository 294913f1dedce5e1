"""Pulling, storage commitment, TLS and DICOMweb, against Orthanc and DCMTK."""

import json
import socket
from contextlib import closing
from datetime import date

import pytest
from pydicom import dcmread, uid
from sqlalchemy import select, update

from amdnode.demo.pacs import free_port
from amdnode.node.ledger import retention
from amdnode.node.ledger.schema.deliveries import Delivery
from amdnode.node.ledger.schema.studies import Study
from amdnode.node.receiving.catch_up import CatchUp
from amdnode.support.errors import UserError
from amdnode.support.passwords import hashed
from testkit import factory
from testkit.harness import Bench, Node, peer
from testkit.peers import Orthanc, certificates, http
from testkit.tools import program, run, wait_for


@pytest.mark.parametrize("retrieve", ["move", "get"])
def test_pulled_studies_feed_the_ledger_and_nothing_is_written_into_them(tmp_path, retrieve):
    port, old = (
        free_port(),
        [factory.line(StudyDate=f"{year}0101", AccessionNumber=f"A{year}") for year in (2022, 2023, 2024)],
    )
    old[0].compress(uid.JPEGLSLossless, generate_instance_uid=False)
    others = [factory.line(PatientID="ID-9"), factory.line(SOPClassUID=uid.CTImageStorage, Modality="CT")]
    with (
        closing(Node(tmp_path, port, archive=peer(port, retrieve=retrieve), graders={"quality_percent": 100})) as node,
        closing(Orthanc(tmp_path, port, node.port)) as orthanc,
    ):
        orthanc.add(*old, *others)
        assert "0 eye studies" in node.command("pull", "--patient", "ID-9*").stdout
        assert "1 eye study" in node.command("pull", "--since", "2022-06-01", "--until", "20230601", "--dry-run").stdout
        result = node.command("pull", "--patient", old[0].PatientID)
        assert result.stdout.count("1 objects fetched") == 3, result.stdout + result.stderr
        status = node.settle()
        assert (status["studies"], status["results"], sum(status["listed"].values())) == (3, [], 0)
        assert orthanc.modalities() == ["CT", *["OPT"] * 4]

        assert node.command("pull", "--accession", "A2024", "--report").returncode == 0
        assert [row["study"] for row in node.settle()["results"]] == [old[2].StudyInstanceUID]
        (report,) = (dcmread(path) for path in node.data_dir.glob("results/SR-*"))
        assert [one.StudyInstanceUID for one in report.PertinentOtherEvidenceSequence] == [
            one.StudyInstanceUID for one in old[:2]
        ]


def test_the_node_fetches_a_new_patients_priors_and_revises_its_report(tmp_path):
    port, prior = free_port(), factory.line(StudyDate="20240101")
    with (
        closing(Node(tmp_path, port, archive=peer(port, fetch_priors=True))) as node,
        closing(Orthanc(tmp_path, port, node.port)) as orthanc,
    ):
        orthanc.add(prior, factory.line(StudyDate="20230101", PatientBirthDate="19800101"))
        node.send(today := factory.line())
        wait_for(lambda: len(node.status()["results"]) == 2)
        status = node.settle()
        assert (status["studies"], {row["study"] for row in status["results"]}) == (2, {today.StudyInstanceUID})
        assert prior.StudyInstanceUID.encode() in b"".join(
            path.read_bytes() for path in node.data_dir.glob("results/SR-*")
        )


def test_what_the_archive_got_while_the_node_was_down_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", None)  # C-GET sets these two for the whole process
    monkeypatch.setattr("pynetdicom._config.STORE_RECV_CHUNKED_DATASET", False)
    port, today = free_port(), f"{date.today():%Y%m%d}"
    seen, missed, old = factory.line(StudyDate=today), factory.line(StudyDate=today), factory.line(StudyDate="20200101")
    with closing(Bench(tmp_path, archive=peer(port, retrieve="get", catch_up=True))) as bench:
        CatchUp(bench.config, bench.ledger).run()
        bench.take(seen)
        restarted = CatchUp(bench.config, bench.ledger)
        with pytest.raises(UserError, match="does not answer"):
            restarted.run()
        with closing(Orthanc(tmp_path, port)) as orthanc:
            orthanc.add(seen, missed, old, factory.line(StudyDate=today, SOPClassUID=uid.CTImageStorage, Modality="CT"))
            bench.now += 31
            restarted.run()
        with bench.ledger.reading() as session:
            held = {study.uid: (study.arrivals, study.backfill) for study in session.scalars(select(Study))}
    assert held == {seen.StudyInstanceUID: (1, False), missed.StudyInstanceUID: (1, False)}


def test_nothing_is_purged_before_the_archive_commits_and_what_it_lost_is_sent_again(tmp_path):
    def awaited():
        return node.status()["destinations"][0]["uncommitted"]

    port = free_port()
    with closing(Node(tmp_path, port, destinations=[peer(port, commitment=True, results=["sr"])])) as node:
        with closing(Orthanc(tmp_path, port, free_port())) as deaf:  # its answer goes astray
            node.send(factory.line())
            wait_for(awaited)
            retention.purge(node.ledger, 0)
            assert any((node.data_dir / "spool").iterdir())
            wait_for(lambda: deaf.list("jobs"))
            http.delete(f"{deaf.url}/instances/{deaf.list('instances')[0]}")
        with closing(Orthanc(tmp_path, port, node.port, SaveJobs=False)) as orthanc:
            with node.ledger.writing() as session:
                session.execute(update(Delivery).values(retry_at=0))
            wait_for(lambda: "committed," in node.command("audit").stdout)
            assert (orthanc.modalities(), len(node.events("not committed")), awaited()) == (["SR"], 1, 0)
        retention.purge(node.ledger, 0)
        assert not any((node.data_dir / "spool").iterdir())


def test_tls_with_client_certificates_in_both_directions(tmp_path):
    def echo(*options):
        return run(
            program("echoscu"), *options, "-aet", "PACS", "-aec", "AMDNODE", "127.0.0.1", node.port, cwd=tmp_path
        ).returncode

    port, tls = free_port(), certificates(tmp_path)
    theirs = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": tmp_path / "peer.pem",
        "DicomTlsPrivateKey": tmp_path / "peer.key",
        "DicomTlsTrustedCertificates": tmp_path / "ca.pem",
    }
    distrustful = peer(port, name="distrustful", tls=tls | {"ca": "stranger.pem"})
    with closing(Node(tmp_path, port, listener={"tls": tls}, destinations=[peer(port, tls=tls), distrustful])) as node:
        modality = {"AET": "AMDNODE", "Host": "127.0.0.1", "Port": node.port, "UseDicomTls": True}
        with (
            closing(Orthanc(tmp_path, port, routes=True, DicomModalities={"amdnode": modality}, **theirs)) as orthanc,
            socket.create_connection(("127.0.0.1", node.port)),  # silent, and must hold no one up
        ):
            assert echo("+tls", "peer.key", "peer.pem", "+cf", "ca.pem") == 0
            assert 0 not in (
                echo(),
                echo("+tla", "+cf", "ca.pem"),
                echo("+tls", "stranger.key", "stranger.pem", "+cf", "ca.pem"),
            )
            orthanc.add(factory.line())
            wait_for(lambda: orthanc.modalities() == ["DOC", "OPT", "SEG", "SR"])
            refused = wait_for(lambda: (row := node.status()["destinations"][1])["problem"] and row)
            assert (refused["sent"], refused["pending"], "TLS" in refused["problem"]) == (0, 3, True)


def test_stow_rs_in_and_out_with_each_destination_getting_its_own_kinds(tmp_path):
    port, web_port = free_port(), free_port()
    users = [{"name": "pacs", "password_hash": hashed("a long secret"), "role": "sender"}]
    web = {"name": "web", "url": f"http://127.0.0.1:{web_port}/dicom-web", "results": ["pdf", "images"]}
    lost = {"name": "lost", "url": f"http://127.0.0.1:{web_port}/nowhere", "results": ["sr"]}
    settings = {
        "destinations": [peer(port, results=["sr"])],
        "web_destinations": [web, lost],
        "console": {"users": users},
    }
    with closing(Node(tmp_path, port, **settings)) as node:
        servers = {"node": [f"{node.url}/dicom-web/", "pacs", "a long secret"], "unknown": [f"{node.url}/dicom-web/"]}
        with closing(Orthanc(tmp_path, port, web=True, HttpPort=web_port, DicomWeb={"Servers": servers})) as orthanc:
            study = factory.study()
            first, _ = orthanc.add(factory.line(**study), factory.line(**study | {"ImageLaterality": "L"}))
            body = json.dumps({"Resources": [first["ParentStudy"]]})
            assert not http.post(f"{orthanc.url}/dicom-web/servers/unknown/stow", body).ok
            assert node.status()["studies"] == 0
            orthanc.call("dicom-web/servers/node/stow", body)
            wait_for(lambda: orthanc.modalities() == ["DOC", "OPT", "OPT", "OT", "OT", "SR"])
            wait_for(lambda: [row["sent"] for row in node.status()["destinations"]] == [1, 3, 0])
            failed = [line for line in node.command("check").stdout.splitlines() if line.startswith("FAIL")]
            assert [line.split(":")[0].split()[-1] for line in failed] == ["ledger", "lost"]

            headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
            for content, status in ((b"--b\r\n\r\nnot DICOM\r\n--b--", 409), (b"--b\r\n\r\ncut off", 400), (b"?", 400)):
                reply = http.post(
                    f"{node.url}/dicom-web/studies", content, headers=headers, auth=("pacs", "a long secret")
                )
                assert reply.status_code == status
            assert not any((node.data_dir / "incoming").iterdir())
