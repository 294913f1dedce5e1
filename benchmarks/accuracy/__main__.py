"""Measures the pipeline on the public images, and writes the accuracy tables of docs/models.md.

OUT keeps the networks' outputs, the photographs' detections and each part's results, about 3 MB a photograph. So a run
can be stopped and started again, and after a change only what it touches is worked out anew. With the split `train`,
a limit or other bundles, the tables are only printed.
"""

import argparse
import time
from functools import partial
from pathlib import Path

from amdnode.cli.display import err, say, track
from amdnode.dataset.tables import read_corpus
from amdnode.evaluation.cache import caching
from amdnode.evaluation.report import Evaluation, Run
from amdnode.evaluation.scoring import at_each_point, run_studies
from amdnode.grading.files import shipped_protocol
from amdnode.nets.engine import Models
from benchmarks.accuracy import stability
from benchmarks.accuracy.parts import KINDS, SCREENING, USUAL_SPACING, studies_of
from benchmarks.accuracy.store import Store, read, write
from benchmarks.accuracy.tabulation import Tables
from benchmarks.tables import markdown, write_table

_CACHE_BYTES = 12_000_000_000


class Benchmark:
    def __init__(self, arguments, models):
        self._parts, self._folder, self._limit = KINDS[arguments.kind], arguments.out, arguments.limit
        self.models, self.protocol = models, shipped_protocol()
        self.points = at_each_point(self.protocol, [models.bundles[self._parts.staging_model]])
        self._store = Store(arguments.out, models, self.protocol)
        corpus = read_corpus(arguments.data.resolve()).select(arguments.split)
        wet = read_corpus(arguments.wet.resolve()).select(arguments.split).scans if arguments.wet else []
        self._inputs = {
            part: studies_of(part, corpus, wet, self._limit) for part in (*self._parts.first, *self._parts.rest)
        }
        self.first, self.rest = [*self._parts.first], [*self._parts.rest]
        if arguments.kind == "photographs":
            self._inputs |= {part: self._sample(count) for part, count in stability.PER_DATASET.items()}
            self.first.append(stability.JPEG)
            self.rest.append(stability.OTHER_CHANGES)

    def measure(self, part):
        inputs, file, start = self._inputs[part], self._file(part), time.monotonic()
        if inputs and not file.exists():
            write(file, self._copies(part, inputs) if part in stability.PER_DATASET else self._studies(part, inputs))
            say(f"{part}: {len(inputs)} studies in {time.monotonic() - start:.0f} s", err)

    def measured(self):
        return {part: read(file) for part in self._inputs if (file := self._file(part)).exists()}

    def _file(self, part):
        return self._store.results_file(part, self._parts.staging_model, self._inputs[part])

    def _sample(self, count):
        """One photograph from each of the first studies, which are in a random order."""
        studies = [study for part in SCREENING for study in self._inputs[part][:count]]
        return [study.cases[number % len(study.cases)].rows[0] for number, study in enumerate(studies)]

    def _studies(self, part, studies):
        points = [*self.points][: None if part in self._parts.at_each_point else 1]
        results = run_studies(
            track(part, studies), self.models, [self.points[one] for one in points], self._store.detect
        )
        return dict(zip(points, results, strict=True))

    def _copies(self, part, rows):
        (folder := self._folder / "copies").mkdir(exist_ok=True)
        compare = partial(stability.compare, part, folder, self.models, self.protocol, self._store.detect)
        return [one for found in self.models.each(compare, track(part, rows)) for one in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("data", type=Path, help="the labelled folder of public images, unpacked in full")
    parser.add_argument("out", type=Path, help="where the work is kept")
    parser.add_argument("--split", choices=("test", "validation", "train"), required=True)
    parser.add_argument("--wet", type=Path, help="the labelled folder of model-labelled wet B-scans")
    parser.add_argument("--only", nargs="+", metavar="PART", help="`aims` for those with an aim, or parts by name")
    parser.add_argument("--blind", action="store_true", help="do the work, but show and write no figure")
    parser.add_argument("--report", action="store_true", help="also write every figure and the worst errors to OUT")
    parser.add_argument("--limit", type=int, help="a trial: this many random studies of each part")
    parser.add_argument("--models", type=Path, help="a trial: these bundles instead of the shipped ones")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "reference"), default="cpu")
    arguments = parser.parse_args()
    arguments.out = arguments.out.resolve()
    arguments.out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with caching(arguments.out / "outputs", arguments.device, _CACHE_BYTES) as wrap:
        benchmark = Benchmark(arguments, Models(arguments.models, arguments.device, wrap=wrap))
        every = [*benchmark.first, *benchmark.rest]
        parts = [part for name in arguments.only or every for part in (benchmark.first if name == "aims" else [name])]
        if unknown := set(parts) - set(every):
            parser.error(f"there is no part {unknown.pop()}; there are: {', '.join(every)}")
        for part in parts:
            benchmark.measure(part)
    if not arguments.blind:
        publish(benchmark, arguments)


def publish(benchmark, arguments):
    measured = benchmark.measured()
    copies = [one for part in stability.PER_DATASET for one in measured.pop(part, ())]
    tables = Tables(arguments.kind, measured, copies, [*benchmark.points])
    is_trial = arguments.split == "train" or arguments.limit or arguments.models
    for name, (header, rows) in tables.for_the_manual().items():
        if is_trial:
            print(f"{name}\n\n{markdown(header, rows)}\n")
        else:  # even with no rows, so that no figure of older models stays
            write_table("models.md", name, (f"{header[0]}, on `{arguments.split}`", *header[1:]), rows)
    print(markdown(*tables.aims()))
    for result in (one for own in measured.values() for results in own.values() for one in results if one.failures):
        print(f"FAILED, and counted as not cleared: {result.case.rows[0].image}: {result.failures[0]}")
    if arguments.report:
        point, folder = benchmark.protocol.operating_point, arguments.out / f"{arguments.kind}-{arguments.split}"
        results = [result for part, own in measured.items() if part != USUAL_SPACING for result in own[point]]
        folder.mkdir(exist_ok=True)
        Evaluation(arguments.split, 0, Run(benchmark.models, benchmark.protocol, results)).write(folder)
        print(f"Every figure, and the worst errors: {folder / 'report.html'}")


if __name__ == "__main__":
    main()
