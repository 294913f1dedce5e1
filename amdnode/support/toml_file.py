"""Reads a TOML file that a person wrote, and words what is wrong with it."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from amdnode.support.errors import UserError


def read_toml(path: Path, if_unreadable: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. {if_unreadable}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path} is not valid TOML: {error}. Lines read key = "text" or key = 123.') from None


def key_path(place: Sequence[str | int]) -> str:
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def wrong_value(problem: Any) -> str:
    """One of pydantic's errors as a sentence."""
    shown = "" if isinstance(problem["input"], list | dict) else f" = {problem['input']!r}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
    return f"{key_path(problem['loc'])}{shown} is wrong: {reason}."
