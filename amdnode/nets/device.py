"""Where the networks run."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from amdnode.support.errors import UserError

# `cpu` runs the int8 exports. `cuda` and `reference` run the MONAI networks in float32, the latter on the processor.
type Device = Literal["auto", "cpu", "cuda", "reference"]
_DRIVER = Path("/dev/nvidiactl")
_NO_GPU = "No GPU is in reach. Check NVIDIA's driver, that this user may open it, and that torch is a CUDA build."


def choose_device(asked: Device) -> Device:
    """Never `auto`. It imports torch only on a machine with NVIDIA's driver."""
    require_device(asked)
    if asked in ("auto", "cuda") and _has_torch() and _DRIVER.exists():
        import torch

        if torch.cuda.is_available():
            return "cuda"
    if asked == "cuda":
        raise UserError(_NO_GPU)
    return "cpu" if asked == "auto" else asked


def require_device(asked: Device) -> None:
    """What can be found wrong without importing torch."""
    if asked in ("cuda", "reference") and not _has_torch():
        raise UserError(f'The device {asked} needs torch and MONAI. In the checkout, run: pip install ".[cuda]"')
    if asked == "cuda" and not _DRIVER.exists():
        raise UserError(_NO_GPU)


def _has_torch() -> bool:
    return all(map(find_spec, ("torch", "monai", "safetensors", "huggingface_hub")))
