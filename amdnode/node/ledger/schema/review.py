"""What people did."""

from sqlalchemy.orm import Mapped, mapped_column

from amdnode.node.ledger.schema.base import Table


class Event(Table):
    """The audit trail. It names studies and objects by UID alone."""

    __tablename__ = "events"
    time: Mapped[float] = mapped_column(index=True)
    action: Mapped[str]
    who: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    object_uid: Mapped[str | None]
