"""Fills in templates, and writes times, names and numbers as people read them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from io import StringIO
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from amdnode import __version__
from amdnode.report.wording import EYE_TITLES, sentence
from amdnode.support.spreadsheet import write_csv

_ROWS_A_CHUNK = 500


def render(request: Request, template: str, status: int = 200, **content: Any) -> Response:
    common = {"config": request.app.state.service.config, "path": request.url.path, "me": None, "troubles": ()}
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(common | content), status)


def csv_file(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Response:
    """Sent as it is made, so that memory does not grow with the table."""

    def text(chunk: list[Mapping[str, object]]) -> str:
        write_csv(file := StringIO(), columns, chunk)
        return file.getvalue()

    def chunks() -> Iterator[str]:
        yield (heading := text([]))
        remaining = iter(rows)
        while chunk := list(islice(remaining, _ROWS_A_CHUNK)):
            yield text(chunk).removeprefix(heading)

    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(chunks(), headers=headers, media_type="text/csv")


def link(path: str, **query: object) -> str:
    """Studies are named in the query, never the path, since a sender's UID may hold anything."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def when(time: float | str | None, seconds: bool = False) -> str:
    """In the node's time zone, which it names."""
    if not time:
        return ""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z" if seconds else "%Y-%m-%d %H:%M %Z")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def person(name: str | None) -> str:
    """Family name first, in each script that the header gives."""
    spellings = [group.partition("^") for group in (name or "").split("=")]
    shown = [", ".join(filter(None, (family, rest.replace("^", " ").strip()))) for family, _, rest in spellings]
    return " / ".join(filter(None, shown)) or "Name not recorded"


def zone() -> str:
    return datetime.now().astimezone().strftime("%Z")


def object_name(modality: str) -> str:
    return {"SEG": "Outlines (SEG)", "SR": "Report (SR)", "DOC": "Page (PDF)", "OT": "Picture"}.get(modality, modality)


def scale_name(scale: str) -> str:
    return scale.upper() if scale in ("amd", "areds", "icdr") else scale


def rounded(value: float) -> str:
    """To three figures, with no exponent for a thousand or more."""
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


_TEMPLATES = Environment(
    loader=PackageLoader("amdnode.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_TEMPLATES.globals |= {"link": link, "version": __version__, "zone": zone, "eye_titles": EYE_TITLES}
_TEMPLATES.filters |= {
    one.__name__: one for one in (when, duration, person, sentence, percent, rounded, object_name, scale_name)
}
