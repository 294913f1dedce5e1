"""The cases' observations as figures: by dataset, camera, age and sex, alone or against another run's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from numpy.typing import ArrayLike

from amdnode.dataset.tables import PhotoRow, ScanRow
from amdnode.domain.images import Kind
from amdnode.evaluation import metrics
from amdnode.evaluation.cases import EyeCase
from amdnode.evaluation.confusion import Matrix, matrices
from amdnode.evaluation.metrics import Estimate, Statistic, estimate
from amdnode.evaluation.scoring import VISIT, CaseResult
from amdnode.grading.protocol import Protocol

type Grouping = Callable[[EyeCase], list[str]]
type Table = dict[str, dict[str, Estimate]]  # by group, then by name
KIND_NAMES = {Kind.PHOTOGRAPH: "photographs", Kind.OCT: "OCT"}
MEASURED = ("_area_mm2", "_area_percent", "_thickness_px")  # observed as a measurement and its reference
_STATISTICS: dict[tuple[str, ...], Statistic] = {  # by the ending of a figure's name; any other is a share
    ("_auc", "_auc_with_drusen"): metrics.area_under_curve,
    ("_aupr",): metrics.precision_recall_area,
    ("weighted_specificity",): metrics.weighted_specificity,
    ("_weighted_kappa",): metrics.concordance,
    ("_kappa",): metrics.kappa,
    ("_dice", "_error", "_error_px", "_error_dd"): metrics.ratio,
}
_REFERRALS = (
    *("healthy_referred", "healthy_urgent", "sick_not_referred", "referable_not_referred", "gravely_sick_not_referred"),
    *("amd_staged_or_referred", "drusen_graded_no_amd", "oedema_referred", "other_not_referred", "abstained"),
)
_AGREEMENT = {"bias": metrics.bias, "limit": metrics.agreement_limit, "concordance": metrics.concordance}
_AGE_BANDS = {50: "under 50", 65: "50 to 64", 80: "65 to 79", 999: "80 and over"}


def by_dataset(case: EyeCase) -> list[str]:
    """B-scans also count under their scanner, and among all line scans."""
    row = case.rows[0]
    groups = [row.dataset]
    if isinstance(row, ScanRow) and row.scanner:
        groups.append(f"{row.dataset}, {row.scanner}")
    if isinstance(row, ScanRow) and not row.volume:
        groups.append("all line scans")
    return groups


def by_kind(case: EyeCase) -> list[str]:
    return [KIND_NAMES[case.kind]]


def by_subgroup(case: EyeCase) -> list[str]:
    row = case.rows[0]
    traits = {
        "camera": row.camera if isinstance(row, PhotoRow) else getattr(row, "scanner", None),
        "age": None if row.age is None else next(band for below, band in _AGE_BANDS.items() if row.age < below),
        "sex": row.sex,
    }
    kind = KIND_NAMES[case.kind]
    return [f"{kind}, all", *(f"{kind}, {trait} {value}" for trait, value in traits.items() if value)]


def gather(results: Sequence[CaseResult], grouping: Grouping) -> dict[str, dict[str, list[tuple[str, ArrayLike]]]]:
    """By group and name, each observation with its patient."""
    observed: dict[str, dict[str, list[tuple[str, ArrayLike]]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for group in grouping(result.case):
            for name, values in result.observations:
                observed[group][name].append((result.case.rows[0].person, values))
    sizes = {group: len(own["abstained"]) for group, own in observed.items()}
    # A dataset's only scanner would just repeat it.
    return {group: own for group, own in observed.items() if sizes[group] != sizes.get(group.rpartition(", ")[0])}


def tabulate(results: Sequence[CaseResult], grouping: Grouping, less: Sequence[CaseResult] | None = None) -> Table:
    """With `less`, each figure's difference from that run's."""
    others = gather(less, grouping) if less else None
    table: Table = defaultdict(dict)
    for group, observed in sorted(gather(results, grouping).items()):
        for source in sorted(observed if others is None else observed.keys() & others[group].keys()):
            for name, statistic in statistics(source):
                if figure := estimate(statistic, observed[source], others[group][source] if others else None):
                    table[group][name] = figure
    return dict(table)


def referral_figures(results: Sequence[CaseResult]) -> Table:
    """The few by which thresholds are chosen, for each kind of image."""
    names = [unit + name for unit in ("", VISIT) for name in _REFERRALS]
    return {
        kind: {name: figure for name in names if name in own and (figure := estimate(metrics.share, own[name]))}
        for kind, own in gather(results, by_kind).items()
    }


def confusion(results: Sequence[CaseResult], protocol: Protocol) -> dict[str, dict[str, dict[str, Matrix]]]:
    """By dataset, then for `eyes` and for `visits`, then by scale."""
    datasets = defaultdict(list)
    for result in results:
        datasets[result.case.rows[0].dataset].append(result)
    return {
        name: {
            "eyes": matrices((pair for result in own for pair in result.pairs), protocol),
            "visits": matrices((pair for result in own for pair in result.visit_pairs), protocol),
        }
        for name, own in sorted(datasets.items())
    }


def sameness(results: Sequence[CaseResult], others: Sequence[CaseResult]) -> dict[str, Estimate]:
    """How often two runs agree. A withheld grade differs from any given one."""
    observed = defaultdict(list)
    for result, other in zip(results, others, strict=True):
        ours, theirs = result.prediction, other.prediction
        same = [ours.grades.get(scale) == theirs.grades.get(scale) for scale in {*ours.grades, *theirs.grades}]
        parts = {
            "grades": (sum(same), len(same)),
            "eyes": (all(same), 1),
            "referrals": (ours.referral == theirs.referral, 1),
        }
        for name, part in parts.items():
            observed[name].append((result.case.rows[0].person, part))
    return {name: figure for name, own in observed.items() if (figure := estimate(metrics.share, own))}


def statistics(source: str) -> Iterator[tuple[str, Statistic]]:
    """The figures that come of one kind of observation, each with its name."""
    if source.endswith(MEASURED):
        yield from ((f"{source}_{name}", statistic) for name, statistic in _AGREEMENT.items())
    else:
        yield source, next((one for endings, one in _STATISTICS.items() if source.endswith(endings)), metrics.share)
