"""The page, the overlay pictures and the change in the SR, read back by other programs."""

import itertools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from io import BytesIO

import numpy as np
import pytest
from pypdf import PdfReader
from skimage.color import rgb2lab

from amdnode import pipeline
from amdnode.demo import phantom
from amdnode.domain.evidence import Call, Score
from amdnode.domain.lesions import ATROPHY, DETACHMENT, DRUSEN, FLUIDS, PHOTOGRAPH_LESIONS, SUSPICIOUS, Finding
from amdnode.domain.revision import KIND_OF_MODALITY, Order
from amdnode.oct.analysis import analyse_scan
from testkit import factory
from testkit.tools import assert_valid, program, run

WET = {"drusen": (*phantom.DRUSEN, (0.5, 0, 0.9, 60)), "pools": ((-1, 0, 1, 40),)}


@pytest.fixture(scope="module")
def analyze(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")

    def call(*images, visits=()):
        sources = factory.save(folder, *images)
        results = pipeline.analyze(sources, models, Order(frozenset(KIND_OF_MODALITY.values()), visits=visits))
        (document,) = (one for one in results.objects if one.Modality == "DOC")
        (folder / "page.pdf").write_bytes(document.EncapsulatedDocument)
        pages = run(program("pdftotext"), "-layout", folder / "page.pdf", "-", check=True).stdout.split("\f")[:-1]
        return results, pages, sources, factory.save(folder, *results.objects)

    return call


@pytest.fixture(scope="module")
def worsened(analyze):
    prior = analyze(factory.macula(phantom.DRUSEN, StudyDate="20250301"))[0].visit
    study = factory.study(StudyDate="20260301")
    return prior, *analyze(factory.macula(**WET, **study), factory.photograph("L", **study), visits=(prior,))


def test_the_referral_comes_first_then_the_right_eye_on_the_left(worsened):
    _, _, (page, change), *_ = worsened
    assert page.index("Urgent referral") < page.index("Right eye (OD)")
    assert re.search(r"Right eye \(OD\) +Urgent referral +Left eye \(OS\) +No referral", page)
    for words in (
        "Zyxwv Qponm",
        "Late AMD, neovascular",
        "Subretinal fluid",
        "Not assessed",
        "not a certified medical",
    ):
        assert words in page
    assert "against 2025-03-01" in change
    assert "The key B-scan of 2025-03-01" in change
    assert re.search(r"\+0\.\d+ mm³, or \+0\.\d+ a year", change)


def test_the_sr_refers_to_the_prior_study_and_gives_the_change(worsened):
    prior, results, *_ = worsened
    (report,) = (one for one in results.objects if one.Modality == "SR")
    groups = factory.content(report)
    change = groups["Right eye: change, OCT volume"]
    assert report.PertinentOtherEvidenceSequence[0].StudyInstanceUID == prior.study_uid
    assert (change["Procedure Study Instance UID"], change["New fluid"]) == ([prior.study_uid], ["Yes"])
    then, now, difference, yearly = change["Volume of fluid"]
    assert (then, difference, yearly) == (0, now, pytest.approx(now, rel=0.01))
    assert 200 < groups["Right eye: image 1, OCT"]["Macular grid.outer nasal subfield thickness by OCT"][0] < 400


def test_every_kind_of_result_is_valid_and_agrees_with_its_sources(worsened):
    _, results, _, sources, files = worsened
    assert [one.Modality for one in results.objects] == ["SEG", "SR", "DOC", *["OT"] * 4]
    for path in files:
        assert_valid(path)
    entities = run(program("dcentvfy"), *sources, *files)
    assert "Error" not in entities.stdout + entities.stderr


def test_each_template_passes_pixelmeds_validator(analyze, tmp_path):
    """It holds all of a report's groups to one template, so it is given each template's groups apart."""
    prior = analyze(factory.line(StudyDate="20250301"))[0].visit
    study, spots = factory.study(), tuple((x, 700, 13) for x in range(500, 900, 45))
    images = factory.macula(phantom.DRUSEN, **study), factory.photograph("L", factory.painted(yellow=spots), **study)
    (report,) = (
        one for one in analyze(*images, factory.line(**study), visits=(prior,))[0].objects if one.Modality == "SR"
    )
    container, files = report.ContentSequence[-1], []
    groups = list(container.ContentSequence)
    for template in ("1410", "1411", "1501"):
        container.ContentSequence = [
            one for one in groups if one.ContentTemplateSequence[0].TemplateIdentifier == template
        ]
        assert container.ContentSequence
        files += factory.save(tmp_path, report)
    # Its own rules are larger than Java's default limits for a stylesheet.
    options = " ".join(f"-Djdk.xml.xpath{name}Limit=0" for name in ("TotalOp", "ExprOp", "ExprGrp"))
    environment = os.environ | {"JAVA_TOOL_OPTIONS": f"{options} -XX:TieredStopAtLevel=1"}
    with ThreadPoolExecutor() as pool:
        validate = partial(run, program("DicomSRValidator"), env=environment)
        verdict = "".join(done.stdout for done in pool.map(validate, files))
    assert verdict.count("Root Template Validation Complete") == 3, verdict
    assert [line for line in verdict.splitlines() if line.startswith("Error")] == []


def test_atrophy_is_late_dry_amd_with_a_map_an_area_and_its_growth(analyze, monkeypatch):
    def with_atrophy(*arguments):
        found = analyse_scan(*arguments)
        reading, finding = found.reading, Finding(ATROPHY, 1, area_mm2=areas.pop())
        scores = reading.scores | {"atrophy": Score(0.9, Call.PRESENT)}
        macula = replace(reading.macula, atrophy_fovea_mm=0.4)
        maps = replace(found.maps, atrophy=np.sign(found.maps.elevations_um))
        return replace(found, reading=replace(reading, scores=scores, findings=(finding,), macula=macula), maps=maps)

    areas = [4.0, 1.0]
    monkeypatch.setattr("amdnode.oct.analysis.analyse_scan", with_atrophy)
    prior = analyze(factory.macula(phantom.DRUSEN, StudyDate="20250301"))[0].visit
    results, (page, change), _, files = analyze(factory.macula(phantom.DRUSEN, StudyDate="20260301"), visits=(prior,))
    (eye,), seg = results.summary.eyes, results.objects[0]
    assert (eye.referral, eye.amd.grade, eye.amd.form, results.failures) == ("routine", "late", "dry", ())
    assert seg.SegmentSequence[0].SegmentLabel == "Geographic atrophy"
    growth = factory.content(results.objects[1])["Right eye: change, OCT volume"]
    assert growth["Square root of the area of atrophy"] == [1, 2, 1, pytest.approx(1, rel=0.01)]
    assert re.search(r"Late AMD, dry.+ Atrophy +100.+Area of atrophy +4\.00 mm²", page, re.DOTALL)
    assert "+3.00 mm², or +3.00 a year" in change
    assert_valid(files[1])


def test_an_abstention_and_a_missing_eye_never_read_as_normal(analyze):
    _, (page,), *_ = analyze(factory.photograph("L", factory.fundus() // 20))
    assert "Review by a person" in page
    assert "Not graded: this is not a normal" in page
    assert "Right eye: not imaged" in page
    assert "No image of this eye was received" in page
    assert not re.search("No referral|No AMD", page)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Константинопольская-Преображенская^Анастасия^Владимировна", "Преображенская"),
        ("Yamada^Tarou=山田^太郎=やまだ^たろう", "山田"),
        ("Hong^Gildong=洪^吉洞=홍^길동", "길동"),
        ("สมชาย(陈)", "陈"),
        ("Tesfaye^ተስፋዬ=Պետրոսյան", "Պետրոսյան"),
        ("<b>Bold</b> & <img/>^&amp;", "<b>Bold</b> & <img/> &amp;"),
    ],
)
def test_a_name_is_set_as_text_in_its_own_script(analyze, name, shown):
    results, (page,), *_ = analyze(factory.line(PatientName=name))
    assert shown in page
    assert "?" not in page
    (document,) = (one for one in results.objects if one.Modality == "DOC")
    fonts = []
    PdfReader(BytesIO(document.EncapsulatedDocument)).pages[0].extract_text(
        visitor_text=lambda text, _, __, font, ___: text.strip() and fonts.append(font)
    )
    assert {"/FontFile2" in font["/FontDescriptor"] for font in fonts} == {True}


def test_the_maps_lie_on_the_localizer_where_the_scan_was_taken(analyze):
    study = factory.study(ImageLaterality="R")
    grey = np.full((800, 800), 60, np.uint8)
    grey[:400, :400] = 200
    localizer = factory.scan(grey[None], None, SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.1", Modality="OP", **study)
    volume = factory.macula(((1.5, 1.2, 0.5, 25),), **study)
    factory.locate(volume, localizer.SOPInstanceUID, [(700 - 60 * n, 700, 700 - 60 * n, 100) for n in range(11)])
    drusen_map = analyze(localizer, volume)[0].objects[-1].pixel_array[:384].astype(int)
    assert (drusen_map[20, 20].tolist(), drusen_map[360, 360].tolist()) == ([200] * 3, [60] * 3)
    row, column = np.argwhere(drusen_map[..., 0] - drusen_map[..., 2] > 60).mean(axis=0)
    assert (column, row) == pytest.approx(192 - np.array([1.5, 1.2]) * 384 / 1.3 / 6, abs=5)


# Machado, Oliveira and Fernandes 2009: protanopia, deuteranopia and tritanopia, on linear RGB.
SIGHTS = (
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
)
FUNDUS = [(120, 40, 10), (190, 80, 30), (220, 140, 70), (150, 70, 50)]


@pytest.mark.parametrize(
    ("lesions", "grounds"),
    [((*PHOTOGRAPH_LESIONS, SUSPICIOUS), FUNDUS), ((DRUSEN, DETACHMENT, *FLUIDS, ATROPHY), [(40,) * 3, (120,) * 3])],
)
@pytest.mark.parametrize("sight", SIGHTS)
def test_segments_differ_from_each_other_and_their_ground_for_colour_blind_readers(lesions, grounds, sight):
    def seen(rgb):
        return rgb2lab(np.clip(np.array(sight) @ (np.array(rgb) / 255) ** 2.2, 0, 1) ** (1 / 2.2))

    colours = [lesion.rgb for lesion in lesions]
    for pair in (*itertools.combinations(colours, 2), *itertools.product(colours, grounds)):
        assert np.linalg.norm(seen(pair[0]) - seen(pair[1])) > 20, pair
