"""A DICOM node that grades fundus photographs and OCT scans."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from amdnode.api.functions import Report, StudyResult, UserError, analyze, analyze_each

__all__ = ["Report", "StudyResult", "UserError", "analyze", "analyze_each"]
__version__ = "0.2.0"

# OpenVINO reports home as it is imported, unless its telemetry package cannot be imported. This module runs before
# any other of ours, in every process.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that `import amdnode` stays light."""
    if name not in __all__:
        raise AttributeError(f"module 'amdnode' has no attribute {name!r}")
    from amdnode.api import functions

    return getattr(functions, name)
