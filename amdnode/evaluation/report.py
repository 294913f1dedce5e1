"""An evaluation as JSON, and as one HTML page that needs no other file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from amdnode import __version__
from amdnode.domain.evidence import SIGN_NAMES
from amdnode.evaluation import errors, plots
from amdnode.evaluation.scoring import CaseResult
from amdnode.evaluation.summary import MEASURED, Table, by_dataset, by_subgroup, confusion, gather, sameness, tabulate
from amdnode.evaluation.thresholds import Proposal, Sign, propose, signs_of
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models

_HEADLINES = ("sick_not_referred", "gravely_sick_not_referred", "healthy_referred", "abstained")
_BY_SUBGROUP = ("amd_auc", "referable_dr_auc", "any_dr_sensitivity", "any_dr_specificity", "wet_amd_auc", *_HEADLINES)


@dataclass(frozen=True)
class Run:
    models: Models
    protocol: Protocol
    results: Sequence[CaseResult]

    @cached_property
    def datasets(self) -> Table:
        return tabulate(self.results, by_dataset)

    @cached_property
    def signs(self) -> dict[tuple[str, str], Sign]:
        return {(sign.model, sign.name): sign for sign in signs_of(self.results, self.models.bundles)}

    @property
    def made_by(self) -> dict[str, Any]:
        identities = {name: bundle.identity for name, bundle in self.models.bundles.items()}
        return {"models": identities, "device": self.models.device, "protocol": self.protocol.identity}


@dataclass(frozen=True)
class Evaluation:
    split: str
    missing_images: int
    run: Run
    other: Run | None
    sensitivity: float | None

    @cached_property
    def proposals(self) -> list[Proposal]:
        return [propose(sign, self.sensitivity) for sign in self.run.signs.values()] if self.sensitivity else []

    @cached_property
    def content(self) -> dict[str, Any]:
        run, content = self.run, {"split": self.split, "missing_images": self.missing_images, "software": __version__}
        content |= run.made_by | {"datasets": run.datasets, "subgroups": tabulate(run.results, by_subgroup)}
        content["confusion"] = confusion(run.results, run.protocol)
        if other := self.other:
            differences = tabulate(run.results, by_dataset, other.results)
            same = sameness(run.results, other.results)
            content["against"] = other.made_by | {"datasets": other.datasets, "differences": differences, "same": same}
        if self.sensitivity:
            content["thresholds"] = {"sensitivity": self.sensitivity, "signs": self.proposals}
        return content

    def as_json(self, **more: Any) -> str:
        return json.dumps(self.content | more, default=asdict)

    def write(self, folder: Path) -> None:
        eyes = [_as_listed(result) for result in self.run.results]
        (folder / "evaluation.json").write_text(self.as_json(eyes=eyes) + "\n")
        (folder / "report.html").write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        run, runs = self.run, [one for one in (self.run, self.other) if one]
        curves = {
            _title(sign): plots.of_scores([(one.signs[key].observed, one.signs[key].threshold) for one in runs])
            for key, sign in run.signs.items()
        }
        measurements = [
            plots.of_measurements(f"{group.removesuffix(', all')}: {name.replace('_', ' ')}", own)
            for group, observed in gather(run.results, by_subgroup).items()
            for name, own in sorted(observed.items())
            if group.endswith(", all") and name.endswith(MEASURED)
        ]
        gallery = [
            (title, count, list(run.models.each(lambda one: errors.show(one, run.models, run.protocol), worst)))
            for title, count, worst in errors.worst(run.results)
        ]
        pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
        lists = {"curves": curves, "measurements": measurements, "gallery": gallery, "by_subgroup": _BY_SUBGROUP}
        return pages.get_template("report.html").render({"against": None, "thresholds": None} | self.content | lists)


def _title(sign: Sign) -> str:
    return f"{'OCT' if sign.model.startswith('oct') else 'Photographs'}: {SIGN_NAMES[sign.name]}"


def _as_listed(result: CaseResult) -> dict[str, Any]:
    answer = result.answer
    return {
        "images": [row.image.name for row in result.case.rows],
        "dataset": result.case.rows[0].dataset,
        "grades": answer.grades,
        "scores": {sign: score.probability for sign, score in answer.scores.items()},
        "referral": str(answer.referral),
        "reasons": answer.reasons,
    }
