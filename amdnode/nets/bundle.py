"""A model on disk, in MONAI's bundle layout. Loading reads data only."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from amdnode.nets import first_format
from amdnode.nets.metadata import InferenceConfig, Metadata, NetworkDef
from amdnode.support.errors import UserError

NAMES = ("fundus-landmarks", "fundus-quality", "fundus-segment", "fundus-stage", "oct-segment", "oct-stage")
SITE = "fundus-site"  # a further bundle, only where a site has added lesions
METADATA = "configs/metadata.json"
ONNX = "models/model.onnx"
WEIGHTS = "models/model.safetensors"
INFERENCE = "configs/inference.json"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    metadata: Metadata
    metadata_sha256: str
    network: NetworkDef

    @property
    def identity(self) -> str:
        return f"model.onnx sha256:{self.metadata.sha256[ONNX]} metadata.json sha256:{self.metadata_sha256}"

    @property
    def network_identity(self) -> str:
        """All that decides the network's raw outputs, and nothing of their calibration. It is for cache keys."""
        return f"{self.metadata.sha256} {self.network.model_dump_json()} {self.metadata.input_shape}"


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
        metadata, network = _description(folder)
        spoilt = [name for name in {ONNX, *metadata.sha256} - {WEIGHTS} if not is_intact(folder, metadata, name)]
    except OSError as error:
        raise UserError(f"Cannot read the model file {error.filename}: {error.strerror}. {remedy}") from None
    except ValueError, LookupError, TypeError:
        raise UserError(f"{folder / METADATA} or {folder / INFERENCE} is damaged. {remedy}") from None
    if spoilt:
        raise UserError(f"{folder / spoilt[0]} does not match its checksum. {remedy}")
    return Bundle(folder, metadata, checksum(folder / METADATA), network)


def _description(folder: Path) -> tuple[Metadata, NetworkDef]:
    fields = json.loads((folder / METADATA).read_bytes())
    if "network_data_format" not in fields:
        return first_format.described(fields)
    config = InferenceConfig.model_validate_json((folder / INFERENCE).read_bytes())
    return Metadata.model_validate(fields), config.network_def


def is_intact(folder: Path, metadata: Metadata, name: str) -> bool:
    return checksum(folder / name) == metadata.sha256.get(name)


def write_configs(folder: Path, metadata: Metadata, network: NetworkDef) -> None:
    (folder / INFERENCE).write_text(InferenceConfig(network_def=network).model_dump_json(indent=2) + "\n")
    sums = metadata.sha256 | {INFERENCE: checksum(folder / INFERENCE)}
    (folder / METADATA).write_text(metadata.model_copy(update={"sha256": sums}).model_dump_json(indent=2) + "\n")


def write_metadata(folder: Path, metadata: Metadata) -> None:
    """Of a bundle that exists."""
    write_configs(folder, metadata, read_bundle(folder).network)


def copy_bundle(bundle: Bundle, folder: Path) -> None:
    if folder.resolve() != bundle.folder.resolve():
        shutil.copytree(bundle.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)


def site_lesion_names(folder: Path | None) -> list[str]:
    return list(read_bundle(folder / SITE).metadata.site_lesions) if folder and (folder / SITE).exists() else []


def read_bundles(folder: Path | None = None) -> dict[str, Bundle]:
    folder = folder or shipped_models()
    names = (*NAMES, SITE) if (folder / SITE).exists() else NAMES
    return {name: read_bundle(folder / name) for name in names}
