"""A ledger that is lost or damaged stops the node, and a backup or the spool brings it back."""

import shutil
import threading
from contextlib import closing
from itertools import count

import pytest

from amdnode.demo.pacs import Pacs
from amdnode.node.delivery.outbox import Outbox
from amdnode.node.ledger import backup, integrity, spool
from amdnode.node.ledger.database import FILE_NAME, LedgerFault
from amdnode.node.receiving.intake import take_up_spool
from amdnode.support.errors import UserError
from testkit import factory
from testkit.tools import amdnode


def lose(bench):
    bench.close()
    for path in bench.config.data_dir.glob(f"{FILE_NAME}*"):
        path.unlink()


def damage(bench):
    bench.close()
    with (bench.config.data_dir / FILE_NAME).open("r+b") as file:
        file.seek(4096)
        file.write(b"\xa5" * 40_000)


def test_a_backup_taken_while_images_arrive_restores_a_lost_data_folder(bench, tmp_path):
    def keep_receiving():
        for number in count():
            bench.receive("2.2", f"2.2.{number}")
            if done.wait(0.02):
                return

    results, done, options = bench.report("SEG", "SR"), threading.Event(), ("--config", bench.config_file)
    (sender := threading.Thread(target=keep_receiving)).start()
    made = amdnode("backup", tmp_path / "copy", *options)
    done.set()
    sender.join()
    assert (made.returncode, (tmp_path / "copy").stat().st_mode & 0o077) == (0, 0), made.stderr
    bench.close()
    shutil.rmtree(bench.config.data_dir)
    assert amdnode("restore", tmp_path / "copy", *options).returncode == 0
    with closing(Pacs(bench.pacs_port)) as pacs:
        Outbox(bench.ledger, "AMDNODE", bench.config.destinations[0]).deliver_due()
    assert [one.SOPInstanceUID for one in pacs.received] == results
    bench.work()  # which reads every file that the ledger names
    assert bench.status()["listed"]["urgent"] == 2


@pytest.mark.parametrize(("harm", "words"), [(lose, "is missing"), (damage, "is damaged")])
def test_without_its_ledger_the_node_does_not_start_until_it_is_restored_from_the_spool(bench, harm, words):
    bench.take(factory.line())
    harm(bench)
    refusal = amdnode("serve", "--config", bench.config_file, timeout=60)
    assert (refusal.returncode, words in refusal.stderr, refusal.stderr.count("\n")) == (1, True, 1)
    backup.restore(bench.config.data_dir, None)
    take_up_spool(bench.ledger)
    assert bench.status()["waiting"] == 1


def test_images_that_came_after_the_backup_are_taken_up(bench, tmp_path):
    bench.take(factory.line())
    (folder := tmp_path / "copy").mkdir()
    backup.back_up(bench.config.data_dir, folder)
    bench.take(factory.line())
    damage(bench)
    assert backup.restore(bench.config.data_dir, folder).exists()
    take_up_spool(bench.ledger)
    assert bench.status()["waiting"] == 2


def test_nothing_is_restored_under_a_running_node_or_from_half_a_backup_or_over_a_whole_ledger(bench, tmp_path):
    data_dir = bench.config.data_dir
    with spool.occupy(data_dir), pytest.raises(UserError, match="Another amdnode"):
        backup.restore(data_dir, None)
    with pytest.raises(UserError, match="no finished backup"):
        backup.restore(data_dir, tmp_path)
    with pytest.raises(UserError, match="is whole"):
        backup.restore(data_dir, None)


def test_a_locked_ledger_is_named(bench, monkeypatch):
    monkeypatch.setattr(integrity, "_LOCK_SECONDS", 0.1)
    with bench.ledger.writing(), pytest.raises(LedgerFault, match="is locked"):
        integrity.require_writable(bench.config.data_dir)
