"""Associations that the node asks for."""

import threading
import time

from pydicom import Dataset
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as Find

from amdnode.config.destinations import Peer
from amdnode.demo.pacs import free_port
from amdnode.node.network import associate


class SlowToWake(threading.Event):
    """As on a busy machine."""

    def wait(self, timeout=None):
        woken = super().wait(timeout)
        time.sleep(0.1)
        return woken


def test_no_answer_to_a_query_is_lost_on_a_busy_machine():
    port, archive, query = free_port(), AE("PACS"), Dataset()
    query.QueryRetrieveLevel = "STUDY"
    archive.add_supported_context(Find)
    handlers = [(evt.EVT_C_FIND, lambda _: iter([(0xFF00, query)]))]
    server = archive.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    association = associate("AMDNODE", Peer(ae_title="PACS", host="127.0.0.1", port=port), [build_context(Find)])
    association._reactor_checkpoint = SlowToWake()
    association._reactor_checkpoint.set()
    statuses = []
    for _ in range(3):
        time.sleep(0.02)
        answers = association.send_c_find(query, Find)
        time.sleep(0.2)
        statuses += [status.Status for status, _ in answers]
    association.release()
    server.shutdown()
    assert statuses == [0xFF00, 0] * 3
