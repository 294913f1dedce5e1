"""`amdnode evaluate` as a site runs it."""

import csv
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from amdnode import pipeline
from amdnode.domain.revision import Order
from amdnode.evaluation.thresholds import threshold_in_use
from amdnode.grading.files import shipped_protocol
from amdnode.nets.bundle import copy_bundle, read_bundles, write_metadata
from amdnode.nets.metadata import OperatingPoint
from amdnode.support.pictures import write_png
from amdnode.support.spreadsheet import write_csv
from testkit import factory
from testkit.peers import browser
from testkit.tools import amdnode, shared


def test_evaluate_scores_by_eye_and_counts_missing_images(tmp_path):
    Image.fromarray(factory.fundus()).save(tmp_path / "good.png")
    Image.fromarray(factory.fundus() // 20).save(tmp_path / "dark.png")
    rows = [
        "good.png,site,1,test,L,0",
        "dark.png,site,1,test,L,0",
        "good.png,site,2,test,L,3",
        "gone.png,site,3,test,L,0",
    ]
    (tmp_path / "photos.csv").write_text("\n".join(["image,dataset,patient,split,eye,dr", *rows]))
    report = json.loads(amdnode("evaluate", tmp_path, "--json").stdout)
    figures = {name: (figure["value"], figure["count"]) for name, figure in report["datasets"]["site"].items()}
    assert report["missing_images"] == 1
    assert (figures["referable_dr_auc"], figures["sick_not_referred"]) == ((0.5, 2), (1, 1))


def test_an_eye_with_an_outlined_lesion_is_not_counted_as_healthy(tmp_path):
    write_png(tmp_path / "eye.png", factory.fundus())
    write_png(tmp_path / "mask.png", cv2.circle(np.zeros((700, 700), np.uint8), (350, 350), 30, 20, -1))
    (tmp_path / "lesions.csv").write_text("value,name,label\n20,atrophy,Atrophy")
    rows = ["image,dataset,patient,split,dr,mask,mask_values", "eye.png,a,1,test,0,mask.png,20", "eye.png,a,2,test,0"]
    (tmp_path / "photos.csv").write_text("\n".join(rows))
    figures = json.loads(amdnode("evaluate", tmp_path, "--json", check=True).stdout)["datasets"]["a"]
    assert (figures["healthy_referred"]["count"], figures["atrophy_sensitivity"]["value"]) == (1, 0)


def test_an_eye_is_as_sick_as_its_sickest_image(tmp_path):
    write_png(tmp_path / "eye.png", factory.fundus())
    write_png(tmp_path / "scan.png", scan := factory.drusen_volume()[2])
    write_png(tmp_path / "fluid.png", cv2.circle(np.zeros(scan.shape, np.uint8), (200, 200), 9, 1, -1))
    photos = ["1,none,0,0", "2,none,0,1", "3,,0,0,AMD", "4,none", "4,wet", "5,none,0,0,normal", "5,,,,glaucoma"]
    scans = ["1,normal", "2,normal", "2,wet", "3,normal,fluid.png,1"]
    for table, image, columns, rows in (
        ("photos", "eye", "amd,dr,maculopathy,keywords", photos),
        ("bscans", "scan", "diagnosis,mask,mask_values", scans),
    ):
        lines = [f"{image}.png,{table},test,L,v,{row}" for row in rows]
        header = f"image,dataset,split,eye,volume,patient,{columns}"
        (tmp_path / f"{table}.csv").write_text("\n".join([header, *lines]))
    datasets = json.loads(amdnode("evaluate", tmp_path, "--json", check=True).stdout)["datasets"]
    for table in ("photos", "bscans"):
        assert [datasets[table][name]["count"] for name in ("healthy_referred", "gravely_sick_not_referred")] == [1, 1]


def test_a_site_gets_a_report_moves_a_threshold_and_compares(tmp_path):
    camera, scans = "<script>alert(1)</script>", shared("data/images/kermany")
    pictures = {"normal": sorted(scans.glob("NORMAL*"))[:10], "wet": sorted(scans.glob("CNV*"))[:9]}
    pictures["wet"].append(sorted(scans.glob("NORMAL*"))[10])  # so that one "sick" eye is missed
    rows = [
        f"{file},site,{file.stem},test,{diagnosis},{camera if number % 2 else 'b'},{45 + 5 * number},{'FM'[number % 2]}"
        for diagnosis, files in pictures.items()
        for number, file in enumerate(files)
    ]
    (tmp_path / "bscans.csv").write_text("\n".join(["image,dataset,patient,split,diagnosis,scanner,age,sex", *rows]))
    first, second = tmp_path / "first", tmp_path / "second"
    amdnode("evaluate", tmp_path, "--sensitivity", 1, "--out", first, check=True)
    before = json.loads((first / "evaluation.json").read_text())
    assert before["datasets"]["site"]["sick_not_referred"]["value"] == 0.1
    counts = {group: own["abstained"]["count"] for group, own in before["subgroups"].items()}
    assert [counts[f"OCT, {group}"] for group in ("all", "sex F", "age under 50", "camera b")] == [20, 10, 2, 10]
    proposed = {one["sign"]: one["proposed"] for one in before["thresholds"]["signs"]}
    assert threshold_in_use(read_bundles(first / "models")["oct-stage"], "amd", shipped_protocol()) == proposed["amd"]
    assert before["thresholds"]["figures"]["proposed"]["OCT"]["sick_not_referred"]["value"] == 0

    amdnode("evaluate", tmp_path, "--models", first / "models", "--against", "shipped", "--out", second, check=True)
    against = json.loads((second / "evaluation.json").read_text())["against"]
    assert against["differences"]["site"]["sick_not_referred"]["value"] == pytest.approx(-0.1)
    assert against["same"]["referrals"]["value"] < 1

    with browser() as chromium:
        page, asked = chromium.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((first / "report.html").as_uri())
        assert asked == [page.url]
        assert (page.locator("script").count(), page.locator("svg").count()) == (0, 6)
        assert f"camera {camera}" in page.inner_text("body")
        assert pictures["wet"][-1].name in page.inner_text("figure")
        assert page.locator("figure img").first.evaluate("image => image.naturalWidth") > 500
        page.goto((second / "report.html").as_uri())
        assert page.locator("polyline.run2").count() == 6


def test_evaluate_gives_what_serving_gives_refusals_included_and_again_from_its_cache(tmp_path, models):
    pictures = {"R": factory.fundus("R"), "L": factory.fundus()[..., 1]}
    for side, pixels in pictures.items():
        write_png(tmp_path / f"{side}.png", pixels)
    (tmp_path / "cut.png").write_bytes((tmp_path / "R.png").read_bytes()[:5000])
    rows = ["R.png,1,train,R,R0,M0", "L.png,1,train,L,U,U", "R.png,2,test,R,R2,M1", "cut.png,2,test,R,R2,M1"]
    lines = ["dataset,image,patient,split,eye,nhs_r,nhs_m", *(f"site,{row}" for row in rows)]
    (tmp_path / "photos.csv").write_text("\n".join(lines))

    def evaluated(*options):
        shown = amdnode("evaluate", tmp_path, "--split", "all", "--out", tmp_path / "out", *options, check=True).stdout
        assert "site: retinopathy, visits" in shown
        return json.loads((tmp_path / "out/evaluation.json").read_text())

    first = evaluated()
    files = {file: file.stat().st_ino for file in tmp_path.glob("cache/*/*")}
    assert evaluated() == first
    assert files
    assert {file: file.stat().st_ino for file in tmp_path.glob("cache/*/*")} == files

    study = factory.study()
    grey = np.dstack([pictures["L"]] * 3)
    sent = factory.save(tmp_path, factory.photograph("R", **study), factory.photograph("L", grey, **study))
    served = pipeline.analyze(sent, models, Order(frozenset())).summary.eyes
    right, left, beside_damaged = first["eyes"]
    assert [right["referral"], left["referral"]] == [eye.referral for eye in served] == ["none", "review"]
    assert right["scores"]["retinopathy"] == pytest.approx(served[0].retinopathy.score, abs=1e-3)
    assert left["reasons"] == served[1].retinopathy.abstain
    assert beside_damaged["referral"] == "review"
    assert first["confusion"]["site"]["visits"]["retinopathy"]["counts"][-1] == [0, 0, 0, 0, 1]


def test_each_operating_point_is_measured_from_one_pass(tmp_path):
    for name, bundle in read_bundles().items():
        copy_bundle(bundle, tmp_path / "models" / name)
    stage = read_bundles()["fundus-stage"].metadata
    points = {"sensitive": OperatingPoint(absent_below={"referable": 1e-9}, validation={})}
    write_metadata(tmp_path / "models/fundus-stage", stage.model_copy(update={"operating_points": points}))
    write_png(tmp_path / "eye.png", factory.fundus("R"))
    (tmp_path / "photos.csv").write_text("image,dataset,patient,split,eye,dr\neye.png,site,1,test,R,0")
    shown = amdnode("evaluate", tmp_path, "--models", tmp_path / "models", "--each-point", "--json", check=True).stdout
    found = json.loads(shown)["operating_points"]
    referred = {point: own["photographs"]["healthy_referred"]["value"] for point, own in found.items()}
    assert referred == {"balanced": 0, "sensitive": 1}


def test_the_shipped_models_tell_sick_from_healthy_in_a_sample_of_real_images(tmp_path):
    """A guard against gross faults. `benchmarks.accuracy` measures the published figures."""
    data, steps = shared("data"), {"kermany": 2, "odir": 4, "idrid-lesions": 4}
    for name in ("images", "masks", "layers"):
        (tmp_path / name).symlink_to(data / name)
    for table in ("photos.csv", "bscans.csv"):
        with (data / table).open() as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == "test" and (data / row["image"]).exists()]
        sample = [
            row for name, step in steps.items() for row in [one for one in rows if one["dataset"] == name][::step]
        ]
        with (tmp_path / table).open("w", newline="") as file:
            write_csv(file, list(rows[0]), sample)
    figures = json.loads(amdnode("evaluate", tmp_path, "--json", "--no-cache", check=True).stdout)["datasets"]
    assert figures["kermany"]["wet_amd_auc"]["count"] >= 20
    assert figures["kermany"]["wet_amd_auc"]["value"] >= 0.97
    assert figures["odir"]["amd_auc"]["value"] >= 0.85
    assert figures["odir"]["gravely_sick_not_referred"]["value"] == 0
    assert figures["idrid-lesions"]["disc_dice"]["value"] >= 0.9
    assert figures["idrid-lesions"]["mean_aupr"]["value"] >= 0.45
