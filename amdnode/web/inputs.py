"""Values that pages take from a query or a form."""

from datetime import date
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from pydantic import BeforeValidator

from amdnode.node.review.days import Days

ROWS_A_PAGE = 50
_MOST_FORM_BYTES = 64_000
Number = Annotated[int, Query(ge=0, le=2**53)]
PageNumber = Annotated[int, Query(ge=1, le=100_000)]
_Day = Annotated[date | None, BeforeValidator(lambda value: value or None)]  # a form sends an empty field as ""


def _days(first: Annotated[_Day, Query(alias="from")] = None, to: _Day = None) -> Days:
    return Days(first, to)


async def _form(request: Request) -> dict[str, str]:
    if int(request.headers.get("content-length", _MOST_FORM_BYTES + 1)) > _MOST_FORM_BYTES:
        raise HTTPException(413, f"A form must state its length, and have at most {_MOST_FORM_BYTES:,} bytes.")
    return {key: value for key, value in (await request.form(max_files=0)).items() if isinstance(value, str)}


DayRange = Annotated[Days, Depends(_days)]
Form = Annotated[dict[str, str], Depends(_form)]
