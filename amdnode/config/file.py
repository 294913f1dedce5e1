"""Reads the config file, and says what is wrong with it."""

import difflib
from pathlib import Path
from typing import Any, get_args

from pydantic import (
    ValidationError,
)

from amdnode.config.settings import Config
from amdnode.support.errors import UserError
from amdnode.support.toml_file import key_path, read_toml, wrong_value

_LISTS = ("senders", "destinations", "web_destinations", "hl7_destinations", "fhir_destinations", "users")


def load_config(path: Path) -> Config:
    try:
        content = read_toml(path, "Name the config file with --config.")
        return Config.model_validate(content, context=path.resolve().parent)
    except ValidationError as error:
        raise UserError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None


def _explain(problem: Any) -> str:
    key = key_path(problem["loc"])
    *sections, name = [part for part in problem["loc"] if isinstance(part, str)]
    model: Any = Config
    for section in sections:
        annotation = model.model_fields[section].annotation
        model = (get_args(annotation) or (annotation,))[0]
    match problem["type"]:
        case "extra_forbidden" if sections and name in Config.model_fields:
            return f"{key} is in the wrong place. Move it to the top of the file, above the first [section]."
        case "extra_forbidden":
            close = difflib.get_close_matches(name.lower(), model.model_fields, 1)
            fix = f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(model.model_fields)}."
            return f"{key} is not a setting. {fix}"
        case "missing" | "too_short" | "list_type" | "tuple_type" if name in _LISTS:
            return f"{key} needs at least one section headed [[{key}]], with double brackets."
        case "missing":
            return f"{key} is missing. Add a line such as {name} = {model.model_fields[name].examples[0]}."
        case "model_type":
            return f"{key} must be a section of keys. The keys go under a heading such as [listener] or [[senders]]."
        case "frozen_set_type" | "tuple_type":
            return f'{key} must be a list in square brackets, such as {name} = ["first", "second"].'
    return wrong_value(problem | {"input": {}} if problem["type"] == "secret" or name == "url" else problem)
