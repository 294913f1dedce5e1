"""Reads and writes the node_state table."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from amdnode.node.ledger.database import Ledger
from amdnode.node.ledger.schema.operation import NodeState

FAILED_RELOAD = "failed reload"
LAST_RECEIVING = "last receiving"  # the archive's studies up to this time were offered to a running node


def pulling(study_uid: str) -> str:
    """The name of the row that exists while a study is being pulled for its history alone."""
    return f"pulling {study_uid}"


def get(session: Session, name: str) -> NodeState | None:
    return session.scalar(select(NodeState).filter_by(name=name))


def put(ledger: Ledger, name: str) -> None:
    with ledger.writing() as session:
        session.execute(delete(NodeState).filter_by(name=name))
        session.add(NodeState(name=name, time=ledger.clock()))


def remove(ledger: Ledger, name: str) -> None:
    with ledger.writing() as session:
        session.execute(delete(NodeState).filter_by(name=name))
