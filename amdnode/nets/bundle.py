"""A model on disk, in MONAI's bundle layout. Loading reads data only."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ValidationError

from amdnode.support.errors import UserError

NAMES = ("fundus-landmarks", "fundus-quality", "fundus-segment", "fundus-stage", "oct-segment", "oct-stage")
SITE = "fundus-site"  # a further bundle, only where a site has added lesions
METADATA = "configs/metadata.json"
ONNX = "models/model.onnx"
WEIGHTS = "models/model.safetensors"
# A UNet's attention: MONAI's gates on the skip connections, or one of `attention`'s blocks after each encoder stage.
Attention: TypeAlias = Literal["none", "gates", "threshold", "keypoints"]


class Calibration(BaseModel, frozen=True):
    """A classifier output's logit becomes a probability; between the two edges, the model does not commit."""

    slope: float
    offset: float
    absent_below: float
    present_from: float
    lesion_weights: dict[str, float] = {}  # what each kind of outlined lesion adds to the log odds

    def log_odds(self, logit: float, load: Mapping[str, float]) -> float:
        return self.slope * logit + self.offset + sum(load[name] * w for name, w in self.lesion_weights.items())


class AddedLesion(BaseModel, frozen=True):
    label: str
    least_share: float  # of the square around the field: an outline far smaller than any that was taught is noise


class Metadata(BaseModel, frozen=True):
    name: str
    version: str
    input_shape: tuple[int, int, int]
    outputs: tuple[str, ...]
    site_lesions: dict[str, AddedLesion] = {}  # by output
    # If given, the logits are averaged with the mirror image's; -1 marks an output that mirroring reverses.
    mirror_signs: tuple[int, ...] = ()
    calibration: dict[str, Calibration]
    sha256: dict[str, str]
    recipe: dict[str, Any]
    validation: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    metadata: Metadata
    metadata_sha256: str

    @property
    def identity(self) -> str:
        return f"model.onnx sha256:{self.metadata.sha256[ONNX]} metadata.json sha256:{self.metadata_sha256}"


def shipped_models() -> Path:
    """Inside the package when installed from a wheel; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "models" if (package / "models").is_dir() else package.parent / "models"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_bundle(folder: Path) -> Bundle:
    remedy = "Reinstall amdnode, or name a folder that `amdnode train` wrote."
    try:
        metadata = Metadata.model_validate_json((folder / METADATA).read_bytes())
        intact = checksum(folder / ONNX) == metadata.sha256.get(ONNX)
    except OSError as error:
        raise UserError(f"Cannot read the model file {error.filename}: {error.strerror}. {remedy}") from None
    except ValidationError:
        raise UserError(f"{folder / METADATA} is damaged. {remedy}") from None
    if not intact:
        raise UserError(f"{folder / ONNX} does not match its checksum. {remedy}")
    return Bundle(folder, metadata, checksum(folder / METADATA))


def write_metadata(folder: Path, metadata: Metadata) -> None:
    (folder / METADATA).write_text(metadata.model_dump_json(indent=2) + "\n")


def copy_bundle(bundle: Bundle, folder: Path) -> None:
    if folder.resolve() != bundle.folder.resolve():
        shutil.copytree(bundle.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)


def site_lesion_names(folder: Path | None) -> list[str]:
    return list(read_bundle(folder / SITE).metadata.site_lesions) if folder and (folder / SITE).exists() else []


def read_bundles(folder: Path | None = None) -> dict[str, Bundle]:
    folder = folder or shipped_models()
    return {name: read_bundle(folder / name) for name in (*NAMES, *[SITE] * (folder / SITE).exists())}
