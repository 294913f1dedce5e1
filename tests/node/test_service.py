"""The node as systemd meets it."""

import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import pytest
from pynetdicom import evt
from pynetdicom.presentation import build_context

from amdnode.config.fields import Peer
from amdnode.demo.pacs import Pacs, free_port, send
from amdnode.node.network import Unreachable, associate
from amdnode.node.periodic import PeriodicTask
from amdnode.node.service import Service
from testkit import factory
from testkit.harness import Node, children, peer, workers
from testkit.peers import http
from testkit.tools import ROOT, program, run, wait_for

UNIT = ROOT / "systemd/amdnode.service"


def test_the_unit_is_valid_and_hardened(tmp_path):
    analyze, copy = program("systemd-analyze"), tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/amdnode/current/bin/amdnode", "/bin/true"))
    verdict = run(analyze, "verify", copy)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    assert run(analyze, "security", "--offline=true", "--threshold=20", UNIT).returncode == 0


def test_it_tells_systemd_reloads_only_a_good_config_and_drains(tmp_path):
    def told(state):
        while state not in systemd.recv(999).decode().split("\n"):
            pass

    def reload(text):
        node.config_file.write_text(text)
        node.process.send_signal(signal.SIGHUP)
        told("RELOADING=1")
        told("READY=1")

    def stop_halfway(_event):
        if not stopped.is_set() and wait_for(lambda: any((node.data_dir / "incoming").iterdir())):
            stopped.set()
            node.process.terminate()
            told("STOPPING=1")
            time.sleep(1)

    environment, stopped = {"NOTIFY_SOCKET": str(tmp_path / "s"), "WATCHDOG_USEC": "900000"}, threading.Event()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, closing(Pacs(free_port())) as pacs:
        systemd.bind(environment["NOTIFY_SOCKET"])
        systemd.settimeout(60)
        with closing(Node(tmp_path, pacs.port, environment=environment)) as node:
            told("READY=1")
            told("WATCHDOG=1")
            good, moved = node.config_file.read_text(), free_port()
            for bad in (
                good + "oops",
                good.replace(f"port = {node.port}", f"port = {pacs.port}"),
                good.replace('"data"', '"b"'),
            ):
                reload(bad)
                assert send([factory.line(SOPClassUID="1.2.840.10008.5.1.4.1.1.2", Modality="CT")], node.port) == [0]
            assert len(node.events("reload failed; the old config stays")) == 3
            assert "the last reload failed" in http.get(f"{node.url}/healthz").text
            reload(good.replace("CAMERA", "SCANNER").replace(f"port = {node.port}", f"port = {moved}"))
            assert http.get(f"{node.url}/healthz").ok
            with pytest.raises(Unreachable, match="rejected"):
                send([factory.line()], moved, calling="CAMERA")

            volume = factory.scan()
            context = build_context(volume.SOPClassUID, volume.file_meta.TransferSyntaxUID)
            association = associate("SCANNER", Peer(ae_title="AMDNODE", host="127.0.0.1", port=moved), [context])
            association.bind(evt.EVT_PDU_SENT, stop_halfway)
            assert association.send_c_store(volume).Status == 0
            assert node.process.wait(60) == 0


def test_health_shows_an_outage_and_a_lack_of_slots_and_a_lost_ledger_but_none_of_them_is_a_reason_to_restart(bench):
    def shown(words):
        return wait_for(lambda: any(words in trouble for trouble in service.troubles()), 30)

    config = bench.config.model_copy(update={"console": bench.config.console.model_copy(update={"enabled": False})})
    service, address = Service(config, bench.ledger, None), Peer(**peer(config.listener.port, ae_title="AMDNODE"))
    with patch("amdnode.node.receiving.listener.MOST_ASSOCIATIONS", 1), patch("amdnode.node.service.Worker"):
        service.apply(config)
    try:
        assert shown("destination PACS")
        first = associate("PACS", address, [])
        with pytest.raises(Unreachable, match="rejected"):
            associate("PACS", address, [])
        first.release()
        assert shown("too many associations")
        (config.data_dir / "ledger.sqlite").unlink()
        assert shown("is missing")
        assert service.faults() == []
    finally:
        service.drain()


def test_an_analysis_in_hand_is_finished_and_delivered_before_it_stops(tmp_path):
    with closing(Pacs(free_port())) as pacs, closing(Node(tmp_path, pacs.port, quiet_seconds=0.1)) as node:
        (worker,) = workers(node.process.pid)
        os.kill(worker, signal.SIGSTOP)
        node.send(factory.line())
        time.sleep(2)
        node.process.terminate()
        time.sleep(2)
        os.kill(worker, signal.SIGCONT)
        assert node.process.wait(100) == 0
        assert [result.Modality for result in pacs.received] == ["SEG", "SR", "DOC"]


def test_a_task_that_stops_moving_is_stuck_and_one_that_fails_is_not():
    stop, release = threading.Event(), threading.Event()
    task = PeriodicTask("work", lambda: (release.wait() and stop.set()) or 1 / 0, 0, patience=0.2)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(task.run, stop)
        wait_for(lambda: task.is_stuck)
        release.set()
        done.result()
    assert (task.is_stuck, task.problem) == (False, "ZeroDivisionError")


def test_a_whole_run_needs_no_forbidden_system_call_and_reaches_configured_peers_only(tmp_path):
    """strace fails each call that the unit's filter would, with the same error, and records the network's."""
    forbidden = ",".join(f"?{name}" for name in sorted(system_calls("@known") - allowed_calls()))
    tracer = [program("strace"), "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "calls"]
    tracer += ["-e", f"trace=socket,connect,sendto,sendmsg,bind,{forbidden}", "-e", f"inject={forbidden}:error=EPERM"]
    with closing(Pacs(free_port())) as pacs:
        node = Node(tmp_path, pacs.port, wrapper=tracer, senders=[{"ae_title": "PACS", "host": "127.0.0.1"}])
        try:
            study = factory.study()
            node.send(factory.photograph(**study), factory.line(**study))
            assert node.settle()["destinations"][0]["sent"] >= 3
            assert http.get(f"{node.url}/healthz").ok
        finally:
            os.kill(children(node.process.pid)[0], signal.SIGTERM)
            node.process.wait(100)
    calls = (tmp_path / "calls").read_text()
    addresses = re.findall(r"(?:connect|sendto|sendmsg)\(.*?sin6?_port=htons\((\d+)\).*?\"([\d.:a-f]+)\"", calls)
    assert set(addresses) == {(str(pacs.port), "127.0.0.1")}


def allowed_calls():
    allowed = set()
    for value in re.findall(r"(?m)^SystemCallFilter=(.+)", UNIT.read_text()):
        allowed = allowed - system_calls(value[1:]) if value[0] == "~" else allowed | system_calls(value)
    return allowed


def system_calls(group):
    lines = run(program("systemd-analyze"), "syscall-filter", group, check=True).stdout.splitlines()[1:]
    names = [line.strip() for line in lines if line.strip() and "#" not in line]
    return {call for name in names for call in (system_calls(name) if name[0] == "@" else [name])}
