"""Reads the protocol files: the shipped ones, and a site's own in their place."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from amdnode.domain.evidence import SIGNS
from amdnode.domain.images import Kind
from amdnode.domain.results import EyeResult
from amdnode.grading.protocol import Protocol
from amdnode.support.errors import UserError
from amdnode.support.toml_file import key_path, read_toml, wrong_value

SHIPPED = Path(__file__).with_name("protocols")
MAIN_SCALES = ("amd", "retinopathy", "maculopathy", "oedema")
# A scale's name is a key beside these in each eye's JSON.
_TAKEN = EyeResult.model_fields.keys() - MAIN_SCALES


@cache
def shipped_protocol() -> Protocol:
    return load_protocol(None)


def load_protocol(folder: Path | None, site_lesions: Sequence[str] = ()) -> Protocol:
    """A file in `folder` replaces the shipped file of its name; any other adds its scales.

    Its rules may name `site_lesions` beside the shipped ones.
    """
    files = _protocol_files(SHIPPED) | (_protocol_files(folder) if folder else {})
    settings: dict[str, Any] = {}
    scales: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    titles = []
    for path in files.values():
        if not (content := read_toml(path, "Check the protocol folder.")):
            continue
        name, version, own = content.pop("name", None), content.pop("version", None), content.pop("scales", {})
        if not isinstance(name, str) or version is None or not isinstance(own, dict):
            raise UserError(f'{path} must start with name = "..." and version = 1, and head each scale [scales.NAME].')
        for key in (*content, *(f"scales.{scale}" for scale in own)):
            if origins.setdefault(key, path) != path:
                raise UserError(f"{path} and {origins[key]} both set {key}. To replace a file, give yours its name.")
        settings, scales = settings | content, scales | own
        titles.append(f"{name} {version}")
    if missing := [name for name in MAIN_SCALES if name not in scales]:
        raise UserError(f"No protocol file in {folder} has [scales.{missing[0]}], which every result needs.")
    settings["scales"] = {name: scales[name] for name in MAIN_SCALES} | scales
    checksum = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()
    settings["identity"] = f"{'; '.join(titles)}; sha256:{checksum[:16]}"
    try:
        protocol = Protocol.model_validate(settings, context=site_lesions)
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0], origins, files["general.toml"])) from None
    _check_names(protocol, origins)
    if not folder:
        return protocol
    # A site's file may be older than a measurement.
    limits = shipped_protocol().change.repeatability | protocol.change.repeatability
    return protocol.model_copy(update={"change": protocol.change.model_copy(update={"repeatability": limits})})


def outdated_copies(folder: Path) -> dict[Path, Path]:
    """A site's files that are an earlier version of the shipped file that they replace, each with that file."""
    shipped, outdated = _protocol_files(SHIPPED), {}
    for name, path in _protocol_files(folder).items():
        if name in shipped:
            own, new = (read_toml(one, "Check the protocol folder.") for one in (path, shipped[name]))
            if own.get("name") == new["name"] and own.get("version") in range(new["version"]):
                outdated[path] = shipped[name]
    return outdated


def _protocol_files(folder: Path) -> dict[str, Path]:
    # Editors and file managers leave hidden copies beside a file.
    files = {path.name.lower(): path for path in sorted(folder.glob("[!.~]*.[tT][oO][mM][lL]"))}
    if not files:
        raise UserError(f"{folder} holds no .toml protocol file. Start with: amdnode protocols {folder}")
    return files


def _explain(problem: Any, origins: dict[str, Path], general: Path) -> str:
    place = problem["loc"]
    path = origins.get(".".join(map(str, place[:2])), origins.get(place[0], general))
    match problem["type"]:
        case "extra_forbidden":
            return f"{path}: {key_path(place)} is not a protocol key. Check its spelling, and the heading above it."
        case "missing":
            return f"{path}: {key_path(place)} is missing. Add it."
    return f"{path}: {wrong_value(problem)}"


def _check_names(protocol: Protocol, origins: dict[str, Path]) -> None:
    meanings: dict[str, str] = {}
    for name, scale in protocol.scales.items():
        path = origins[f"scales.{name}"]
        if name in _TAKEN or not re.fullmatch("[a-z][a-z0-9_]{0,15}", name):
            raise UserError(f"{path}: rename scales.{name}. Use up to 16 small letters or digits, and no JSON key.")
        if name in MAIN_SCALES and (left := [k for k in Kind if name in SIGNS[k] and k not in scale.images]):
            raise UserError(f"{path}: scales.{name}.images must include {left[0].value}, or it would go ungraded.")
        for grade in scale.forms:
            if meanings.setdefault(grade.code or grade.grade, grade.meaning) != grade.meaning:
                raise UserError(f'{path}: another scale has a grade {grade.grade}. Give this one its own code = "...".')
    for name, grades in protocol.change.lasting.items():
        known = [grade.grade for grade in protocol.scales[name].grades] if name in protocol.scales else grades
        if unknown := set(grades) - set(known):
            raise UserError(f"{origins['change']}: change.lasting.{name} names {min(unknown)}; use {', '.join(known)}.")
    if (score := protocol.simplified_score) and score.scale not in protocol.scales:
        raise UserError(f"{origins['simplified_score']}: simplified_score.scale names no scale.")
