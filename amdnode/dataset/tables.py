"""Reads a labelled folder: photos.csv and bscans.csv, with the images, masks and layers that they name."""

import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError, field_validator

from amdnode.dataset.keywords import ABNORMAL, CLOUDING, DISEASES, NORMAL, plain_keywords
from amdnode.dataset.public import UNRELIABLE
from amdnode.domain.arrays import Point
from amdnode.domain.images import Kind
from amdnode.domain.lesions import ATROPHY, LESIONS
from amdnode.support.errors import UserError
from amdnode.support.spreadsheet import read_table

TABLES = {Kind.PHOTOGRAPH: "photos.csv", Kind.OCT: "bscans.csv"}
LESION_TABLE, BOX_TABLE = "lesions.csv", "boxes.csv"
FIRST_SITE_VALUE = 20
_FILES = ("image", "mask", "layers")
VALIDATION_ONE_IN = 7
_FOLDED = BeforeValidator(str.lower)


class Row(BaseModel):
    """One labelled image. None means not labelled, never absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    image: Path
    dataset: str
    patient: str
    split: Annotated[Literal["train", "test"], _FOLDED]
    eye: Annotated[Literal["R", "L"], BeforeValidator(str.upper)] | None = None
    visit: str | None = None
    age: Annotated[int, Field(ge=0, le=130)] | None = None
    sex: Annotated[Literal["F", "M", "O"], BeforeValidator(lambda cell: cell[:1].upper())] | None = None
    row_mm: PositiveFloat | None = None
    column_mm: PositiveFloat | None = None
    mask: Path | None = None
    mask_values: Annotated[tuple[int, ...], BeforeValidator(str.split)] = ()

    @property
    def spacing_mm(self) -> tuple[float, float] | None:
        return (self.row_mm, self.column_mm) if self.row_mm and self.column_mm else None

    @property
    def collection(self) -> str:
        """Datasets whose names start alike share their patients and their devices."""
        return self.dataset.split("-")[0]

    @property
    def person(self) -> str:
        return f"{self.collection}/{self.patient}"

    @property
    def part(self) -> str:
        """`test`, or for the train split `fit` or `validation`: one patient in seven, by a stable hash."""
        if self.split == "test":
            return "test"
        return "validation" if zlib.crc32(self.person.encode()) % VALIDATION_ONE_IN == 0 else "fit"


class PhotoRow(Row):
    camera: str | None = None
    amd: Annotated[Literal["none", "drusen", "dry", "wet", "unspecified"], _FOLDED] | None = None
    dr: Annotated[int, Field(ge=0, le=4)] | None = None
    maculopathy: Annotated[bool, BeforeValidator(lambda cell: cell.removesuffix(".0"))] | None = None
    nhs_r: Annotated[Literal["R0", "R1", "R2", "R3", "U"], BeforeValidator(str.upper)] | None = None
    nhs_m: Annotated[Literal["M0", "M1", "U"], BeforeValidator(str.upper)] | None = None
    quality: Annotated[Literal["good", "usable", "reject", "imperfect", "anterior"], _FOLDED] | None = None
    clarity: float | None = None  # DeepDRiD's scale, 1 to 10
    disc_x: float | None = None
    disc_y: float | None = None
    fovea_x: float | None = None
    fovea_y: float | None = None
    keywords: Annotated[str | None, BeforeValidator(plain_keywords)] = None

    def mentions(self, terms: Collection[str]) -> bool:
        return any(term in terms for term in (self.keywords or "").split(","))

    @property
    def clouded(self) -> bool:
        """Whether the keywords say that something hides the retina."""
        return self.mentions(CLOUDING)

    @property
    def diseased(self) -> bool:
        """By any grade or keyword."""
        graded = self.dr or self.maculopathy or self.nhs_r in ("R1", "R2", "R3") or self.nhs_m == "M1"
        return bool(graded or self.amd not in (None, "none") or self.mentions(DISEASES))

    @property
    def is_normal(self) -> bool:
        return self.keywords == NORMAL and not self.diseased

    @property
    def other_abnormality(self) -> bool | None:
        return self.mentions(ABNORMAL) if self.keywords else None

    @property
    def disc(self) -> Point | None:
        return None if self.disc_x is None or self.disc_y is None else (self.disc_x, self.disc_y)

    @property
    def fovea(self) -> Point | None:
        return None if self.fovea_x is None or self.fovea_y is None else (self.fovea_x, self.fovea_y)


class Box(BaseModel, frozen=True):
    """Around a lesion, in pixels."""

    image: Path
    kind: Annotated[str, _FOLDED]
    left: int
    top: int
    right: int
    bottom: int


class ScanRow(Row):
    scanner: Annotated[str, _FOLDED] | None = None
    diagnosis: Annotated[Literal["normal", "drusen", "wet", "dme", "no_dme"], _FOLDED] | None = None
    finding: Annotated[str, _FOLDED] | None = None  # what `diagnosis` has no word for
    boxes: tuple[Box, ...] = ()  # from their own table
    volume: str | None = None
    frame: int | None = None
    across_mm: float | None = None  # from the volume's first B-scan
    layers: Path | None = None
    layers_by: Annotated[Literal["expert", "model"], _FOLDED] | None = None


class SiteLesion(BaseModel, frozen=True):
    """A further kind of lesion on photographs, and its value in the masks."""

    value: Annotated[int, Field(ge=FIRST_SITE_VALUE, le=255)]
    name: Annotated[str, Field(pattern="^[a-z][a-z0-9_]{0,39}$")]
    label: Annotated[str, Field(pattern=r"^[^\x00-\x1f\\=+@-][^\x00-\x1f\\]{0,39}$")]

    @field_validator("name")
    @classmethod
    def _is_new(cls, name: str) -> str:
        # Atrophy is outlined only on OCT, so a site may teach it on photographs under the same name.
        if name in (lesion.name for lesion in LESIONS if lesion is not ATROPHY):
            raise ValueError("amdnode has a lesion of that name")
        return name


@dataclass(frozen=True)
class Corpus:
    photos: list[PhotoRow]
    scans: list[ScanRow]
    lesions: tuple[SiteLesion, ...] = ()

    def select(self, part: str) -> Corpus:
        """The rows of a split (`train`, `test`) or of a part of the train split (`fit`, `validation`), or `all`."""
        return Corpus(
            [row for row in self.photos if part in (row.split, row.part, "all")],
            [row for row in self.scans if part in (row.split, row.part, "all")],
            self.lesions,
        )

    def reliable(self) -> Corpus:
        """Without the labels that a public collection is known to have wrong."""
        return Corpus([_reliable(row) for row in self.photos], [_reliable(row) for row in self.scans], self.lesions)


def read_corpus(folder: Path) -> Corpus:
    photos, scans = _read(folder / TABLES[Kind.PHOTOGRAPH], PhotoRow), _read(folder / TABLES[Kind.OCT], ScanRow)
    boxes = defaultdict(list)
    for box in _read(folder / BOX_TABLE, Box):
        boxes[box.image].append(box)
    scans = [row.model_copy(update={"boxes": tuple(boxes[row.image])}) if row.image in boxes else row for row in scans]
    corpus = Corpus(photos, scans, tuple(_read(folder / LESION_TABLE, SiteLesion)))
    if not corpus.photos and not corpus.scans:
        raise UserError(f"{folder} has no photos.csv or bscans.csv with rows in it. Name a labelled folder.")
    return corpus


def _reliable[AnyRow: Row](row: AnyRow) -> AnyRow:
    blanks = {name: type(row).model_fields[name].default for name in UNRELIABLE.get(row.dataset, ())}
    return row.model_copy(update=blanks) if blanks else row


def _read[AnyLine: BaseModel](table: Path, kind: type[AnyLine]) -> list[AnyLine]:
    if not table.exists():
        return []
    required = [name for name, field in kind.model_fields.items() if field.is_required()]
    rows = read_table(table, lambda header: {*required} <= {*header}, f"at least {', '.join(required)}")
    return [_row(kind, cells, table.parent, place) for place, cells in rows]


def _row[AnyLine: BaseModel](kind: type[AnyLine], cells: dict[str, str], folder: Path, place: str) -> AnyLine:
    values: dict[str, Any] = {
        name: folder / cell.replace("\\", "/") if name in _FILES else unicodedata.normalize("NFKC", cell)
        for name, cell in cells.items()
    }
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        column = str(problem["loc"][0])
        raise UserError(f"{place}: {column} is {values.get(column, '')!r}. {problem['msg']}.") from None
