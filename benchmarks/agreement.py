"""What speed costs, for docs/performance.md. Usage: python -m benchmarks.agreement REFERENCE OTHER...

Each is a folder that `amdnode evaluate --out` wrote, the first with `--device reference`. The others may hold fewer
datasets, and each gets a column under its folder's name.
"""

import json
import sys
from pathlib import Path

from benchmarks.tables import write_table


def compare(reference, other):
    theirs = {(eye["dataset"], *eye["images"]): eye for eye in reference["eyes"]}
    pairs = [(eye, theirs[eye["dataset"], *eye["images"]]) for eye in other["eyes"]]
    grades = [
        [a["grades"].get(scale) == b["grades"].get(scale) for scale in a["grades"] | b["grades"]] for a, b in pairs
    ]
    same = {
        "Grades that are the same": [one for eye in grades for one in eye],
        "Eyes with every grade the same": list(map(all, grades)),
        "Referrals that are the same": [a["referral"] == b["referral"] for a, b in pairs],
    }
    cells = {"Datasets": ", ".join(sorted({eye["dataset"] for eye in other["eyes"]}))}
    cells |= {name: f"{sum(found) / len(found):.1%} of {len(found):,}" for name, found in same.items()}
    for ending, words in (("_auc", "an AUC"), ("_dice", "a Dice coefficient")):
        falls = [
            before[name]["value"] - figure["value"]
            for dataset, figures in other["datasets"].items()
            if (before := reference["datasets"][dataset])["abstained"]["count"] == figures["abstained"]["count"]
            for name, figure in figures.items()
            if ending in name and name in before
        ]
        cells[f"The largest fall of {words}"] = f"{max(0, *falls):.4f}" if falls else ""
    return cells


if __name__ == "__main__":
    folders = [Path(name) for name in sys.argv[1:]]
    reference, *others = (json.loads((folder / "evaluation.json").read_text()) for folder in folders)
    columns = [compare(reference, other) for other in others]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    write_table("performance.md", "agreement", ("", *(folder.name for folder in folders[1:])), rows)
