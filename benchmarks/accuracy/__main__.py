"""Measures the pipeline on the public images, and writes the accuracy tables of docs/models.md.

Each dataset's results are kept in OUT, so a run can be stopped and resumed, or made a few datasets at a time. They are
measured again when their models or the protocol change. After a change of code, name a new OUT.
"""

import argparse
import hashlib
import pickle
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from amdnode.cli.display import track
from amdnode.dataset.tables import Corpus, read_corpus
from amdnode.evaluation import metrics
from amdnode.evaluation.cache import caching, default_folder
from amdnode.evaluation.cases import find_studies
from amdnode.evaluation.report import Evaluation, Run
from amdnode.evaluation.scoring import VISIT, run_studies
from amdnode.evaluation.summary import gather, statistics
from amdnode.grading.files import shipped_protocol
from amdnode.nets.engine import Models
from benchmarks.accuracy import stability
from benchmarks.accuracy.figures import NAMES, SCREENING, TABLES, USUAL_SPACING, belongs, datasets_of
from benchmarks.tables import markdown, write_table

STABILITY = "stability"
_SPECTRALIS_MM = (1.92, 6)  # a macular line's usual depth and least width


class Benchmark:
    def __init__(self, corpus, models, folder, limit):
        self.corpus, self.models, self.protocol = corpus, models, shipped_protocol()
        self._folder, self._limit = folder, limit
        self.photographs = [*sorted({row.dataset for row in corpus.photos}), STABILITY]
        self.oct = [*sorted({row.dataset for row in corpus.scans}), USUAL_SPACING]

    def measure(self, part):
        if not (file := self._file(part)).exists():
            results = self._stability() if part == STABILITY else self._dataset(part)
            file.with_suffix(".part").write_bytes(pickle.dumps(results))
            file.with_suffix(".part").replace(file)

    def measured(self):
        files = {part: self._file(part) for part in (*self.photographs, *self.oct)}
        return {part: pickle.loads(file.read_bytes()) for part, file in files.items() if file.exists()}

    def _file(self, part):
        prefix = "fundus" if part in self.photographs else "oct"
        bundles = [bundle.identity for name, bundle in self.models.bundles.items() if name.startswith(prefix)]
        made_by = hashlib.sha256(repr((bundles, self.protocol.identity, self._limit)).encode()).hexdigest()
        return self._folder / f"{part.replace(', ', '-').replace(' ', '-')}-{made_by[:12]}.pickle"

    def _dataset(self, name):
        if name == USUAL_SPACING:
            rows = [row for row in self.corpus.scans if row.dataset == "kermany-more" and row.image.exists()]
            swollen = [row for row in rows if row.diagnosis in ("wet", "dme")]
            studies = find_studies(Corpus([], list(map(_at_usual_spacing, swollen))))[0]
        else:
            studies = find_studies(self.corpus, [name])[0]
        if self._limit:
            studies = _sample(studies, self._limit)
        scored = track(name, run_studies(studies, self.models, self.protocol), len(studies))
        return [result for results in scored for result in results]

    def _stability(self):
        rows = []
        for dataset in SCREENING:
            own = [row for row in self.corpus.photos if row.dataset == dataset and row.image.exists()]
            rows += _sample(own, self._limit or stability.PER_DATASET)
        kept = self.models.each(partial(stability.kept, self.models, self.protocol), enumerate(rows))
        return [one for found in track(STABILITY, kept, len(rows)) for one in found]


def _sample(items, count):
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))[:count]]


def _at_usual_spacing(row):
    with Image.open(row.image) as image:
        row_mm, column_mm = np.divide(_SPECTRALIS_MM, image.size[::-1]).tolist()
    return row.model_copy(update={"row_mm": row_mm, "column_mm": column_mm})


def cell(statistic, observed, complement=False):
    """The value, its 95% interval, and how many it rests on."""
    if not observed or not (figure := metrics.estimate(statistic, observed)):
        return ""
    value, *interval = (1 - one if complement else one for one in (figure.value, *(figure.interval or ())))
    is_percent = statistic in (metrics.share, metrics.specificity_at_high_sensitivity)
    factor, digits, unit = (100, 1, "%") if is_percent else (1, 3, "")
    text = f"{factor * value:.{digits}f}{unit}"
    if interval:
        text += f" ({factor * min(interval):.{digits}f} to {factor * max(interval):.{digits}f})"
    if statistic is not metrics.share:
        return f"{text}, n = {figure.count:,}"
    trials = int(sum(row[1] for _, row in observed))
    return f"{text}, {round(value * trials):,} of {trials:,}"


def figure_table(lines, measured):
    """A pooled row needs every one of its datasets. Patients are counted where both eyes were imaged."""
    rows = []
    for line in lines:
        ((_, statistic),) = statistics(line.figure)
        for group in line.groups:
            if all(name in measured for name in datasets_of(group)):
                results = [result for name in datasets_of(group) for result in measured[name]]
                results = [result for result in results if belongs(result.case.rows[0], group)]
                observed = gather(results, lambda _: ["all"]).get("all", {})
                cells = [cell(statistic, observed.get(unit + line.figure), line.complement) for unit in ("", VISIT)]
                if cells[0]:
                    rows.append([line.title, NAMES.get(group, ", ".join(datasets_of(group))), *cells])
    columns = 4 if any(row[3] for row in rows) else 3
    return ("Figure", "Dataset", "Eyes", "Patients with two eyes")[:columns], [row[:columns] for row in rows]


def stability_table(found):
    grades, referrals = defaultdict(list), defaultdict(list)
    for change, patient, same_grades, same_referral in found:
        grades[change].append((patient, (same_grades, 1)))
        referrals[change].append((patient, (same_referral, 1)))
    rows = [(name, cell(metrics.share, grades[name]), cell(metrics.share, referrals[name])) for name in grades]
    return ("Change", "Every grade kept", "Referral kept"), rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the labelled folder of public images, unpacked in full")
    parser.add_argument("out", type=Path, help="where the results, report.html and evaluation.json go")
    parser.add_argument("--only", nargs="+", metavar="PART", help="photographs, oct, stability, or datasets by name")
    parser.add_argument("--split", choices=("test", "validation", "train"), default="test")
    parser.add_argument("--limit", type=int, help="a trial: this many studies of each dataset")
    parser.add_argument("--models", type=Path, help="a trial: these bundles instead of the shipped ones")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "reference"), default="cpu")
    arguments = parser.parse_args()
    (folder := arguments.out / f"{arguments.split}-{arguments.device}").mkdir(mode=0o700, parents=True, exist_ok=True)
    with caching(default_folder(), arguments.device) as wrap:
        models = Models(arguments.models, arguments.device, wrap=wrap)
        benchmark = Benchmark(read_corpus(arguments.data).select(arguments.split), models, folder, arguments.limit)
        kinds = {"photographs": benchmark.photographs, "oct": benchmark.oct}
        parts = [part for name in arguments.only or kinds for part in kinds.get(name, [name])]
        if unknown := set(parts) - {*benchmark.photographs, *benchmark.oct}:
            parser.error(f"this split has no dataset {unknown.pop()}")
        for part in parts:
            benchmark.measure(part)

    measured = benchmark.measured()
    tables = {name: figure_table(lines, measured) for name, lines in TABLES.items()}
    tables["photograph-stability"] = stability_table(measured.pop(STABILITY, ()))
    is_trial = arguments.split != "test" or arguments.limit or arguments.models
    for name, (header, rows) in tables.items():
        if rows and is_trial:
            print(markdown(header, rows), end="\n\n")
        elif rows:
            write_table("models.md", name, header, rows)
    if results := [result for name, own in measured.items() if name != USUAL_SPACING for result in own]:
        Evaluation(arguments.split, 0, Run(models, benchmark.protocol, results), None, None).write(folder)
        print(f"Every figure, and the worst errors: {folder / 'report.html'}")


if __name__ == "__main__":
    main()
