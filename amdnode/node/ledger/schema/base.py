"""What all tables share."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

ZERO: dict[str, Any] = {"default": 0, "server_default": "0"}
OWNED = "all, delete-orphan"


class Table(DeclarativeBase):
    """Times are seconds since the epoch. Files are relative to the data folder, and None once purged."""

    type_annotation_map: ClassVar[dict[Any, Any]] = {dict[str, Any]: JSON(none_as_null=True), float: Double}
    id: Mapped[int] = mapped_column(primary_key=True)
