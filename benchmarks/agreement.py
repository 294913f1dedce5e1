"""What speed costs. Usage: python -m benchmarks.agreement REFERENCE/evaluation.json OTHER/evaluation.json

The first is from `amdnode evaluate DATA --device reference --out REFERENCE`. The other may hold fewer datasets.
"""

import json
import sys
from pathlib import Path


def compare(reference, other):
    theirs = {(eye["dataset"], *eye["images"]): eye for eye in reference["eyes"]}
    pairs = [(eye, theirs[eye["dataset"], *eye["images"]]) for eye in other["eyes"]]
    grades = [
        [a["grades"].get(scale) == b["grades"].get(scale) for scale in a["grades"] | b["grades"]] for a, b in pairs
    ]
    same = {
        "grades": [one for eye in grades for one in eye],
        "eyes with every grade the same": list(map(all, grades)),
        "referrals": [a["referral"] == b["referral"] for a, b in pairs],
    }
    for name, found in same.items():
        yield f"{name}: {sum(found)} of {len(found)}, {sum(found) / len(found):.2%}"
    for kind in ("_auc", "_dice"):
        falls = [
            (before[name]["value"] - figure["value"], dataset, name)
            for dataset, figures in other["datasets"].items()
            if (before := reference["datasets"][dataset])["abstained"]["count"] == figures["abstained"]["count"]
            for name, figure in figures.items()
            if kind in name and name in before
        ]
        for fall, dataset, name in sorted(falls, reverse=True)[:3]:
            yield f"{dataset}, {name}: falls by {fall:.4f} (of {len(falls)} such figures)"


if __name__ == "__main__":
    print(*compare(*(json.loads(Path(name).read_text()) for name in sys.argv[1:3])), sep="\n")
