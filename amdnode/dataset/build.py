"""Joins images, grades and outlines, and writes them as a labelled folder."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from amdnode.dataset import privacy
from amdnode.dataset.duplicates import Duplicates, fingerprint
from amdnode.dataset.grades import Entry, Grades, loose, read_grades
from amdnode.dataset.masks import combined, drawn_on
from amdnode.dataset.sources import Source, Sources
from amdnode.dataset.tables import LESION_TABLE, TABLES, SiteLesion
from amdnode.dataset.vocabulary import mask_values
from amdnode.domain.arrays import Floats, Mask, Pixels
from amdnode.domain.images import Kind, OctScan, Photograph, Refusal
from amdnode.nets.engine import Models
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_mask, write_png
from amdnode.support.spreadsheet import write_csv

_LABELS = {
    Kind.PHOTOGRAPH: ("amd", "dr", "maculopathy", "nhs_r", "nhs_m", "quality", "keywords"),
    Kind.OCT: ("diagnosis",),
}
_DIAGNOSIS_OF_AMD = {"drusen": "drusen", "dry": "drusen", "wet": "wet"}


@dataclass(frozen=True)
class Plan:
    name: str
    test_percent: float
    lesions: Sequence[SiteLesion]
    pseudonyms: privacy.Pseudonyms
    columns: Sequence[str] = ()  # what the table's headings mean, each as HEADING=MEANING
    signed: Sequence[Entry] = ()  # grades from the console


@dataclass
class Item:
    """One source as it was written."""

    source: Path
    kind: Kind
    rows: list[dict[str, object]]
    fingerprint: Floats

    @property
    def labels(self) -> dict[str, object]:
        return {name: self.rows[0][name] for name in _LABELS[self.kind] if name in self.rows[0]}


@dataclass
class Account:
    """What became of the input. It names the site's own files, so it stays out of the folder."""

    items: list[Item] = field(default_factory=list)
    duplicates: list[tuple[Path, Path, str]] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # places, by what is wrong there

    def note(self, place: Path | str, problem: str) -> None:
        if str(place) not in self.notes[problem][-1:]:
            self.notes[problem].append(str(place))


def build(
    paths: Sequence[Path],
    table: Path | None,
    folder: Path,
    plan: Plan,
    track: Callable[[Iterable[Source]], Iterable[Source]],
) -> Account:
    writer = _FolderWriter(folder, plan, table)
    masks = {file.resolve() for entry in writer.grades.entries for file in entry.outlines.values() if file}
    account = writer.account
    sources = Sources(paths, masks, lambda path, problem: None if path == table else account.note(path, problem))
    items = filter(None, writer.models.each(writer.write, writer.matched(track(sources))))
    account.items = _distinct(items, folder, account)
    for entry in writer.grades.entries:
        if entry not in writer.reached and entry.has_labels:
            account.note(entry.place, "no image was found for this row")
    for heading in sorted(writer.ignored):
        account.note(heading, "this column was not read; --column HEADING=MEANING says what it holds")
    tables: dict[str, list[dict[str, object]]] = {LESION_TABLE: [lesion.model_dump() for lesion in plan.lesions]}
    for kind, name in TABLES.items():
        tables[name] = [row for item in account.items if item.kind is kind for row in item.rows]
    for name, rows in tables.items():
        if rows:
            with (folder / name).open("w", encoding="utf-8", newline="") as file:
                write_csv(file, list(dict.fromkeys(column for row in rows for column in row)), rows)
    return account


def split_of(patient: str, test_percent: float) -> str:
    """By the patient's own number alone: it is the same in every folder, whoever else is in it."""
    digest = hashlib.sha256(patient.encode()).digest()
    return "test" if 100 * int.from_bytes(digest[:4]) / 2**32 < test_percent else "train"


class _FolderWriter:
    def __init__(self, folder: Path, plan: Plan, table: Path | None) -> None:
        self._folder, self._plan, self.account, self.models = folder, plan, Account(), Models()
        site_values = {lesion.name: lesion.value for lesion in plan.lesions}
        self._values = {kind: mask_values(kind, site_values) for kind in Kind}
        lesions = {name for values in self._values.values() for name in values}
        entries, self.ignored = read_grades(table, lesions, plan.columns) if table else ([], set())
        self.grades = Grades([*entries, *plan.signed])
        self.reached: dict[Entry, dict[str, str]] = {}

    def matched(self, sources: Iterable[Source]) -> Iterator[tuple[int, Source, list[Entry]]]:
        for number, source in enumerate(sources):
            entries = [entry for entry in self.grades.about(source.known, source.taken) if self._claims(entry, source)]
            yield number, source, entries

    def _claims(self, entry: Entry, source: Source) -> bool:
        """A row that could be about two patients, eyes or visits is refused: a guess would be a wrong label."""
        cells, facts = entry.cells, source.facts
        if "image" in cells:
            for key in ("eye", "patient"):
                if key in cells and key in facts and loose(key, cells[key]) != loose(key, facts[key]):
                    self.account.note(entry.place, f"its {key} is not the one in the image's header")
                    return False
        elif "eye" in cells and cells["eye"] != facts.get("eye"):
            return False
        seen = (
            {"image": str(source.path)}
            if "image" in cells
            else {"eye": facts.get("eye", ""), "date": str(source.taken)}
        )
        seen["patient"] = facts.get("patient", "")
        earlier = self.reached.setdefault(entry, seen)
        if entry.has_labels and (key := next((key for key in seen if seen[key] != earlier[key]), "")):
            remedy = {"image": "Give its folder too.", "patient": "Give the ID in full, as text."}
            raise UserError(f"{entry.place} fits more than one {key}. {remedy.get(key, f'Give its {key}.')}")
        return True

    def write(self, numbered: tuple[int, Source, list[Entry]]) -> Item | None:
        number, source, entries = numbered
        image = source.image
        kind, frames = (Kind.PHOTOGRAPH, [image.pixels]) if isinstance(image, Photograph) else (Kind.OCT, image.frames)
        cells, values = _merged(entries, source.path) | source.facts, self._values[kind]
        if kind is Kind.OCT and cells.get("amd") in _DIAGNOSIS_OF_AMD:
            cells.setdefault("diagnosis", _DIAGNOSIS_OF_AMD[cells["amd"]])
        outlines = drawn_on(source, frames[0].shape[:2], values, self.models, self.account.note)
        if len(frames) == 1 and (listed := _listed(entries, frames[0].shape[:2], values)):
            outlines[0] |= listed
        try:
            if not outlines and not any(name in cells for name in _LABELS[kind]):
                raise Refusal("it has neither a grade nor an outline")
            if "patient" not in cells:
                raise Refusal("its patient is unknown, so it cannot be given to a split; add a column patient")
            frames = [self._blanked(frame, source) for frame in frames]
        except Refusal as refusal:
            self.account.note(source.path, refusal.reason)
            return None
        name, rows = self._plan.pseudonyms.of("image", f"{number}/{source.path}"), []
        for index, frame in enumerate(frames):
            file = f"{name}-{index + 1:03}.png" if len(frames) > 1 else f"{name}.png"
            row = {"image": f"images/{file}"} | self._columns(kind, cells, source) | _geometry(image, name, index)
            write_png(self._folder / "images" / file, frame)
            if own := outlines.get(index):
                write_png(self._folder / "masks" / file, combined(own, values))
                row |= {"mask": f"masks/{file}", "mask_values": " ".join(sorted(str(values[one]) for one in own))}
            rows.append(row)
        return Item(source.path, kind, rows, fingerprint(frames[len(frames) // 2]))

    def _blanked(self, frame: Pixels, source: Source) -> Pixels:
        if isinstance(source.image, Photograph):
            return privacy.blank_photograph(frame, self.models)
        return privacy.blank_bscan(frame, source.image, self.models) if source.may_bear_text else frame

    def _columns(self, kind: Kind, cells: Mapping[str, str], source: Source) -> dict[str, object]:
        plan, patient = self._plan, loose("patient", cells["patient"])
        row: dict[str, object] = {"dataset": plan.name, "patient": plan.pseudonyms.of("patient", patient)}
        row["split"] = split_of(patient, plan.test_percent)
        if visit := source.taken or next((cells[key] for key in ("study", "accession", "date") if key in cells), None):
            row["visit"] = plan.pseudonyms.of("visit", f"{patient}/{visit}")
        if "age" in cells:
            row["age"] = min(int(cells["age"]), privacy.OLDEST_YEARS)
        row |= {name: cells[name] for name in ("eye", *_LABELS[kind]) if name in cells}
        row |= {"sex": cells["sex"]} if cells.get("sex") in ("F", "M", "O") else {}
        row |= {"camera" if kind is Kind.PHOTOGRAPH else "scanner": cells["camera"]} if "camera" in cells else {}
        if kind is Kind.OCT and "volume" in cells:
            row |= {"volume": plan.pseudonyms.of("volume", f"{patient}/{cells['volume']}"), "frame": cells.get("frame")}
        return row


def _merged(entries: list[Entry], path: Path) -> dict[str, str]:
    cells: dict[str, str] = {}
    for entry in entries:
        for name, value in entry.cells.items():
            if cells.setdefault(name, value) != value and any(name in labels for labels in _LABELS.values()):
                raise UserError(f"{entries[0].place} and {entry.place} give {path} different values for {name}.")
    return cells


def _listed(entries: list[Entry], shape: tuple[int, ...], values: Mapping[str, int]) -> dict[str, Mask]:
    """The outlines that rows give. A picture fits one image, so its row must name that."""
    found = {}
    for entry in entries:
        for name, file in entry.outlines.items():
            if file and "image" not in entry.cells:
                raise UserError(f"{entry.place} gives a mask, so it must name its image.")
            if name in values:
                found[name] = read_mask(file) if file else np.zeros(shape, bool)
                if found[name].shape != shape:
                    raise UserError(f"{entry.place}: the mask {file} is not of its image's size.")
    return found


def _geometry(image: Photograph | OctScan, name: str, index: int) -> dict[str, object]:
    found: dict[str, object] = dict(zip(("row_mm", "column_mm"), image.spacing_mm or (), strict=False))
    if isinstance(image, OctScan) and len(image.frames) > 1:
        found |= {"volume": name, "frame": index + 1}
        found |= {"across_mm": round(image.raster.across_mm[index], 6)} if image.raster else {}
    return found


def _distinct(items: Iterable[Item], folder: Path, account: Account) -> list[Item]:
    """Of copies the first stays, or the one with masks. If their grades or patients differ, none does."""
    seen = Duplicates[list[Item]]()
    groups = []
    for item in items:
        # Neighbouring B-scans are nearly alike, and are no copies.
        alike = len(item.rows), item.rows[0].get("frame")
        if group := seen.earlier(item.fingerprint, item.kind, alike, own := [item]):
            group.append(item)
        else:
            groups.append(own)
    kept = []
    for group in groups:
        facts = [one.labels | {"patient": one.rows[0]["patient"]} for one in group]
        disputed = [
            name for own in facts for name, value in own.items() if any(o.get(name, value) != value for o in facts)
        ]
        best = max(group, key=lambda one: (any("mask" in row for row in one.rows), len(one.labels)))
        fate = f"left out, as their {disputed[0]} differs" if disputed else "one is kept"
        account.duplicates += [(best.source, one.source, fate) for one in group if one is not best]
        kept += [] if disputed else [best]
        for row in (row for one in group if disputed or one is not best for row in one.rows):
            for column in {"image", "mask"} & row.keys():
                (folder / str(row[column])).unlink()
    return kept
