"""Fine-tunes with the defaults as a small site would, teaches a painted lesion, and compares with the shipped bundles.

The site is made of public images. The shipped models have seen those that it trains on, so this can show only harm.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from amdnode.dataset.tables import FIRST_SITE_VALUE, LESION_TABLE, PhotoRow, read_corpus
from amdnode.support.pictures import read_picture, write_png
from amdnode.support.spreadsheet import write_csv
from benchmarks.speed.timing import timed
from testkit.factory import with_atrophy
from testkit.tools import amdnode

# The most images of each dataset that the site trains on, and is measured on.
_SIZES = {
    "odir": (600, 300),
    "deepdrid": (200, 100),
    "idrid-lesions": (20, 27),
    "kermany": (200, 276),
    "duke-amd": (100, 106),
    "duke-dme": (77, 33),
    "tvhl": (100, 100),
}
_PAINTED = (100, 60)  # further healthy photographs, of which half get a patch
_SHOWN = ("_auc", "_dice", "_sensitivity", "_specificity", "mean_aupr", "_referred", "abstained", "error_px")


def _own(row, split):
    """Under new numbers the site holds out validation patients of its own."""
    return {"patient": f"site-{row.patient}", "split": split}


def make_site(data, split, folder):
    corpus, rng, tables = read_corpus(data), np.random.default_rng(0), defaultdict(list)
    for index, (part, own_split) in enumerate((("fit", "train"), (split, "test"))):
        public = corpus.select(part)
        rows = [row for row in (*public.photos, *public.scans) if row.dataset in _SIZES]
        rows = [rows[at] for at in rng.permutation(len(rows))]
        # An eye clinic sees more AMD than a screening set holds.
        rows.sort(key=lambda row: getattr(row, "amd", None) not in ("dry", "wet", "unspecified") or rng.random() < 0.4)
        chosen = [row for name, most in _SIZES.items() for row in [r for r in rows if r.dataset == name][: most[index]]]
        for row in chosen:
            cells = row.model_dump(exclude={"boxes"}) | _own(row, own_split)
            cells["mask_values"] = " ".join(map(str, row.mask_values))
            tables["photos.csv" if isinstance(row, PhotoRow) else "bscans.csv"].append(cells)
        healthy = [row for row in rows if isinstance(row, PhotoRow) and row.is_normal and row not in chosen]
        for number, row in enumerate(healthy[: _PAINTED[index]]):
            pixels = read_picture(row.image, colour=True)
            pixels, outline = with_atrophy(pixels, rng) if number % 2 else (pixels, np.zeros(pixels.shape[:2], bool))
            cells = {column: f"{column}s/{part}-{number}.png" for column in ("image", "mask")}
            write_png(folder / cells["image"], pixels)
            write_png(folder / cells["mask"], outline * np.uint8(FIRST_SITE_VALUE))
            cells |= {"dataset": "odir-painted", "eye": row.eye, "mask_values": FIRST_SITE_VALUE}
            tables["photos.csv"].append(cells | _own(row, own_split))
    tables[LESION_TABLE] = [{"value": FIRST_SITE_VALUE, "name": "atrophy", "label": "Atrophy"}]
    for name, rows in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            write_csv(file, list(rows[0]), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the labelled folder of public images, unpacked in full")
    parser.add_argument("out", type=Path, help="where the site's folder, its bundles and their report go")
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="the images to measure on")
    arguments = parser.parse_args()
    site, bundles, work, report = (arguments.out / name for name in ("site", "bundles", "work", "evaluation"))
    if not site.exists():
        make_site(arguments.data.resolve(), arguments.split, site)
    loudly = {"check": True, "capture_output": False}
    print(f"Training took {timed(amdnode, 'train', site, '--out', bundles, '--work', work, **loudly):.0f} s")
    amdnode("evaluate", site, "--models", bundles, "--against", "shipped", "--out", report, check=True)
    found = json.loads((report / "evaluation.json").read_text())
    print("| Dataset | Figure | Shipped | Fine-tuned | Count |\n|---|---|---|---|---|")
    for dataset, figures in found["datasets"].items():
        for name, figure in figures.items():
            if name.endswith(_SHOWN) and (before := found["against"]["datasets"][dataset].get(name)):
                print(f"| {dataset} | {name} | {before['value']:.3f} | {figure['value']:.3f} | {figure['count']} |")


if __name__ == "__main__":
    main()
