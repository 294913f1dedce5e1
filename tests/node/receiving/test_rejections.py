from sqlalchemy import select

from amdnode.node.ledger.schema.operation import ASSOCIATION
from amdnode.node.ledger.schema.review import Event
from amdnode.node.receiving import rejections


def test_senders_turned_away_are_all_counted_but_cannot_flood_the_audit_trail(bench):
    for seconds, title in ((0, "A"), (1, "B"), (100, "A"), (1, "C"), (4000, "A")):
        bench.now += seconds
        rejections.record(bench.ledger, ASSOCIATION, title, "127.0.0.1", "unknown", "Add it.")
    with bench.ledger.reading() as session:
        assert [detail[0] for detail in session.scalars(select(Event.detail).order_by(Event.id))] == ["A", "C", "A"]
    assert {row["ae_title"]: row["count"] for row in bench.status()["rejections"]} == {"A": 3, "B": 1, "C": 1}
