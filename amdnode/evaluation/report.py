"""An evaluation as JSON, and as one HTML page that needs no other file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from amdnode import __version__
from amdnode.domain.evidence import SIGN_NAMES
from amdnode.domain.images import Kind
from amdnode.evaluation import errors, plots
from amdnode.evaluation.metrics import Observed
from amdnode.evaluation.scoring import CaseResult
from amdnode.evaluation.summary import (
    KIND_NAMES,
    MEASURED,
    Table,
    by_dataset,
    by_kind,
    by_subgroup,
    confusion,
    gather,
    referral_figures,
    sameness,
    tabulate,
)
from amdnode.evaluation.thresholds import STAGING_MODELS, Threshold, threshold_in_use
from amdnode.grading.protocol import Protocol
from amdnode.nets.engine import Models

_HEADLINES = ("sick_not_referred", "gravely_sick_not_referred", "healthy_referred", "abstained")
_BY_SUBGROUP = ("amd_auc", "referable_dr_auc", "any_dr_sensitivity", "any_dr_specificity", "wet_amd_auc", *_HEADLINES)
_PLOTTED = {  # for each sign, the observation that holds its score and the truth
    Kind.PHOTOGRAPH: {
        "amd": "amd_auc",
        "retinopathy": "any_dr_auc",
        "referable": "referable_dr_auc",
        "maculopathy": "maculopathy_auc",
    },
    Kind.OCT: {"amd": "amd_auc", "neovascular": "wet_amd_auc", "oedema": "oedema_auc"},
}


@dataclass(frozen=True)
class Run:
    models: Models
    protocol: Protocol
    results: Sequence[CaseResult]

    @cached_property
    def datasets(self) -> Table:
        return tabulate(self.results, by_dataset)

    @cached_property
    def signs(self) -> dict[str, tuple[Observed, float]]:
        """By a title, the scores and the threshold of each sign that has both sick and healthy eyes."""
        observed = gather(self.results, by_kind)
        signs: dict[str, tuple[Observed, float]] = {}
        for kind, sources in _PLOTTED.items():
            bundle = self.models.bundles[STAGING_MODELS[kind]]
            for sign, source in sources.items():
                own = observed.get(KIND_NAMES[kind], {}).get(source, [])
                if len({np.asarray(row)[1] for _, row in own}) == 2:
                    title = f"{SIGN_NAMES[sign]}, on {KIND_NAMES[kind]}"
                    signs[title[0].upper() + title[1:]] = own, threshold_in_use(bundle, sign, self.protocol)
        return signs

    @property
    def made_by(self) -> dict[str, Any]:
        identities = {name: bundle.identity for name, bundle in self.models.bundles.items()}
        return {
            "models": identities,
            "device": self.models.device,
            "protocol": self.protocol.identity,
            "operating_point": self.protocol.operating_point,
        }


@dataclass(frozen=True)
class Refit:
    sensitivity: float
    thresholds: Sequence[Threshold]
    results: Sequence[CaseResult]  # with those thresholds; empty if none moved


@dataclass(frozen=True)
class Evaluation:
    split: str
    missing_images: int
    run: Run
    other: Run | None = None
    points: Mapping[str, Sequence[CaseResult]] = field(default_factory=dict)  # by operating point
    refit: Refit | None = None

    @cached_property
    def content(self) -> dict[str, Any]:
        run, content = self.run, {"split": self.split, "missing_images": self.missing_images, "software": __version__}
        content |= run.made_by | {"datasets": run.datasets, "subgroups": tabulate(run.results, by_subgroup)}
        content["confusion"] = confusion(run.results, run.protocol)
        if other := self.other:
            differences = tabulate(run.results, by_dataset, other.results)
            same = sameness(run.results, other.results)
            content["against"] = other.made_by | {"datasets": other.datasets, "differences": differences, "same": same}
        if self.points:
            content["operating_points"] = {name: referral_figures(own) for name, own in self.points.items()}
        if refit := self.refit:
            figures = {"now": referral_figures(run.results), "proposed": referral_figures(refit.results)}
            content["thresholds"] = {"sensitivity": refit.sensitivity, "signs": refit.thresholds, "figures": figures}
        return content

    def as_json(self, **more: Any) -> str:
        return json.dumps(self.content | more, default=asdict)

    def write(self, folder: Path) -> None:
        eyes = [_as_listed(result) for result in self.run.results]
        (folder / "evaluation.json").write_text(self.as_json(eyes=eyes) + "\n")
        (folder / "report.html").write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        run, runs = self.run, [one for one in (self.run, self.other) if one]
        curves = {title: plots.of_scores([one.signs[title] for one in runs]) for title in run.signs}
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
        optional = dict.fromkeys(("against", "operating_points", "thresholds"))
        return pages.get_template("report.html").render(optional | self.content | lists)


def _as_listed(result: CaseResult) -> dict[str, Any]:
    prediction = result.prediction
    return {
        "images": [row.image.name for row in result.case.rows],
        "dataset": result.case.rows[0].dataset,
        "grades": prediction.grades,
        "scores": {sign: score.probability for sign, score in prediction.scores.items()},
        "referral": str(prediction.referral),
        "reasons": prediction.reasons,
    }
