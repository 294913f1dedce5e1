"""The statistics against scikit-learn's, and `amdnode evaluate` as a site runs it."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score, cohen_kappa_score, roc_auc_score

from amdnode.evaluation import metrics, plots
from amdnode.evaluation.metrics import auc, estimate, precision_recall_area, ratio, value_of, weighted_specificity
from amdnode.evaluation.thresholds import Sign, propose
from amdnode.nets.bundle import read_bundles
from amdnode.support.pictures import write_png
from testkit import factory
from testkit.peers import browser
from testkit.tools import amdnode, shared


def test_weighted_specificity_weighs_each_class_by_its_share():
    truth, called = np.eye(3)[[0, 0, 0, 1, 2]], np.eye(3)[[0, 0, 1, 1, 0]]
    assert value_of(weighted_specificity, np.stack([truth, called], -1)) == pytest.approx(0.6 * 0.5 + 0.2 * 0.75 + 0.2)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_the_area_under_precision_recall_agrees_with_scikit_learn(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), strict=True))
    counts = [[np.bincount(scores[truth == value], minlength=6) for value in (False, True)]]
    assert value_of(precision_recall_area, [counts]) == pytest.approx(average_precision_score(truth, scores))


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auc_agrees_with_scikit_learn_ties_included(pairs):
    scores, truth = map(np.array, zip(*pairs, (2, True), (3, False), strict=True))
    assert auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))


def test_intervals_resample_patients_not_eyes():
    def width(patient_of):
        low, high = estimate(ratio, [(patient_of(eye), (eye < 50, 1)) for eye in range(100)]).interval
        return high - low

    assert width(lambda eye: str(eye // 10)) > 2 * width(str)
    assert estimate(ratio, [("one", (1, 2)), ("one", (0, 2))]).interval is None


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


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 3)), max_size=30))
def test_kappa_agrees_with_scikit_learn_under_resampling(drawn):
    table = np.array([*drawn, (0, 1, 1), (3, 3, 2)], float)
    rows, counts = table[:, :2], table[:, 2]
    for statistic, weights in ((metrics.kappa, None), (metrics.concordance, "quadratic")):
        expected = cohen_kappa_score(*rows.T, labels=range(5), weights=weights, sample_weight=counts)
        assert statistic(rows, counts[None])[0] == pytest.approx(expected)


def test_the_limits_of_agreement_are_bland_and_altmans():
    rows = np.random.default_rng(0).normal((3, 1), 1, (40, 2))
    assert value_of(metrics.bias, rows) == pytest.approx(np.mean(rows @ (1, -1)))
    assert value_of(metrics.agreement_limit, rows) == pytest.approx(1.96 * np.std(rows @ (1, -1), ddof=1))


def test_a_difference_is_resampled_in_pairs():
    ours, theirs = ([(str(eye), (eye < right, 1)) for eye in range(100)] for right in (55, 50))
    difference = estimate(ratio, ours, theirs)
    assert difference.value == pytest.approx(0.05)
    assert 0 < difference.interval[0] < difference.interval[1] < 0.11


def test_the_curves_are_those_of_the_scores():
    rng = np.random.default_rng(0)
    scores = rng.random(5000)
    rows = np.column_stack([scores, rng.random(5000) < scores])
    assert np.trapezoid(*plots.roc(rows).T[::-1]) == pytest.approx(roc_auc_score(rows[:, 1], scores))
    assert np.abs(plots.calibration(rows) @ (1, -1)).max() < 0.04
    withheld, accuracy = plots.accuracy_by_abstention(rows, 0.5).T
    assert np.interp([0, 0.5], withheld, accuracy) == pytest.approx([0.75, 0.875], abs=0.02)


def test_the_proposed_threshold_is_the_highest_that_keeps_the_sensitivity():
    sick, healthy = (
        [(f"{truth}-{n}", (n / scale, truth)) for n in range(1, 21)] for truth, scale in ((1, 20), (0, 100))
    )
    proposal = propose(Sign("fundus-stage", "amd", sick + healthy, 0.3), 0.9)
    now, proposed = proposal.now, proposal.proposed
    assert (now.sensitivity.value, now.specificity.value) == (0.75, 1)
    assert (proposed.threshold, proposed.sensitivity.value, proposed.specificity.value) == (0.15, 0.9, 0.7)
    assert proposal.sensitivity_at_least == pytest.approx(0.717, abs=0.001)
    assert propose(Sign("fundus-stage", "amd", sick[:9] + healthy, 0.3), 0.9).proposed is None


def test_an_eye_with_an_outlined_lesion_is_not_counted_as_healthy(tmp_path):
    write_png(tmp_path / "eye.png", factory.fundus())
    write_png(tmp_path / "mask.png", cv2.circle(np.zeros((700, 700), np.uint8), (350, 350), 30, 20, -1))
    (tmp_path / "lesions.csv").write_text("value,name,label\n20,atrophy,Atrophy")
    rows = ["image,dataset,patient,split,dr,mask,mask_values", "eye.png,a,1,test,0,mask.png,20", "eye.png,a,2,test,0"]
    (tmp_path / "photos.csv").write_text("\n".join(rows))
    figures = json.loads(amdnode("evaluate", tmp_path, "--json").stdout)["datasets"]["a"]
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
    pictures = {"normal": sorted(scans.glob("NORMAL*"))[:3], "wet": sorted(scans.glob("CNV*"))[:9]}
    pictures["wet"].append(sorted(scans.glob("NORMAL*"))[3])  # so that one "sick" eye is missed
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
    assert (counts["OCT, all"], counts["OCT, sex F"], counts["OCT, age under 50"], counts["OCT, camera b"]) == (
        13,
        7,
        2,
        7,
    )
    proposed = {one["sign"]: one["proposed"]["threshold"] for one in before["thresholds"]["signs"]}
    assert read_bundles(first / "models")["oct-stage"].metadata.calibration["amd"].absent_below == proposed["amd"]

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
