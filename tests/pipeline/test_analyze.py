"""A study's files in, results out, on the shipped models."""

import numpy as np
import pytest
from pydicom import dcmread, uid
from skimage import data

from amdnode import __version__, pipeline
from amdnode.domain.clinical import ClinicalFacts
from amdnode.domain.referral import Referral
from amdnode.domain.revision import Order, Predecessor
from amdnode.grading.files import shipped_protocol
from amdnode.report import documents, pictures, sr
from amdnode.report.encoding import encode
from amdnode.support.pictures import read_picture
from testkit import factory
from testkit.factory import content, item
from testkit.tools import assert_valid, shared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # some headers here are malformed on purpose


@pytest.fixture
def analyze(tmp_path, models):
    def call(*images, **options):
        results = pipeline.analyze(factory.save(tmp_path, *images), models, Order(frozenset({"sr"}), **options))
        call.files = factory.save(tmp_path, *results.objects)
        return results.summary.model_dump(mode="json"), [dcmread(path) for path in call.files]

    return call


def test_a_study_with_a_photograph_and_a_volume(analyze):
    study = factory.study()
    summary, (seg, report) = analyze(factory.photograph("L", **study), factory.scan(**study))
    right, left = summary["eyes"]
    assert (left["referral"], left["amd"]["grade"], left["retinopathy"]["grade"]) == ("none", "none", "R0")
    assert (right["referral"], right["amd"]["grade"], summary["referral"]) == ("routine", "intermediate", "routine")
    assert "retinopathy" not in right

    groups = content(report)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert groups["Study"]["Referral"] == ["Routine referral"]
    assert groups["Left eye"]["Referral"] == ["No referral"]
    assert "pigment change" in groups["Left eye"]["Not assessed"]
    stage = groups["Right eye: AMD stage (Beckman)"]
    assert (stage["AMD stage (Beckman)"], stage["Abstained"]) == (["At least intermediate AMD"], ["No"])
    assert stage["Certainty of Finding"] == [pytest.approx(100 * right["amd"]["confidence"], abs=0.02)]
    drusen = groups[seg.SegmentSequence[0].TrackingID]
    (segment,) = drusen["Referenced Segment"]
    assert (segment.ReferencedSOPInstanceUID, segment.ReferencedSegmentNumber) == (seg.SOPInstanceUID, 1)
    assert drusen["Volume"] == [pytest.approx(seg.pixel_array.sum() * 0.25 * 0.0039 * 0.0117, rel=0.02)]
    for path in analyze.files:
        assert_valid(path)


def test_every_result_says_what_made_it_and_that_it_is_unverified(analyze, models):
    _, results = analyze(factory.scan())
    assert [result.Modality for result in results] == ["SEG", "SR"]
    assert results[1].VerificationFlag == "UNVERIFIED"
    checksums = [model.bundle.metadata.sha256["models/model.onnx"] for model in models.values()]
    for result, path in zip(results, analyze.files, strict=True):
        assert result.SoftwareVersions == __version__
        assert result.SeriesDescription.endswith("revision 1")
        for words in ("Unverified", "not a certified medical device", "Beckman 2", "NHS R/M 2", "balanced", *checksums):
            assert words.encode() in path.read_bytes()


@pytest.mark.parametrize("spacing", [None, [0, 0], [1, 1], [3.9, 11.7], [1e-6, 1e-6], [-0.004, 0.012]])
def test_absent_zero_or_absurd_spacing_gives_no_millimetres(analyze, spacing):
    image = factory.scan(factory.drusen_volume()[1:4])
    image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = spacing
    summary, (_, report) = analyze(image)
    (eye,) = summary["eyes"]
    assert set(eye["images"][0]["findings"][0]) == {"lesion", "count", "bscan_count"}
    assert any("estimated" in note for note in eye["notes"])
    assert "meter'" not in str(report).replace("Parameter", "")
    assert_valid(analyze.files[0])


@pytest.mark.parametrize(("spacing", "believed"), [(None, False), (0, False), (1, False), (0.0038, True)])
def test_a_real_photograph_is_scaled_by_a_believable_spacing_or_else_by_its_disc(analyze, spacing, believed):
    pixels = read_picture(min(shared("data/images/idrid-lesions").iterdir()), colour=True)
    image = factory.photograph(None, pixels, PixelSpacing=None if spacing is None else [spacing] * 2)
    summary, (seg, report) = analyze(image)
    (result,) = summary["eyes"][0]["images"]
    step_mm = 0.0038 if believed else 1.8 / result["disc"]["diameter_px"]
    assert result["sizes_estimated_from"] == ("pixel_spacing" if believed else "disc")
    assert ("Estimated from the size of the optic disc" in str(report)) != believed
    assert (seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing == [1, 1]) != believed
    assert seg.SegmentSequence[-1].SegmentLabel == "Optic disc"
    assert np.argwhere(seg.pixel_array[-1]).mean(axis=0)[::-1] == pytest.approx(result["disc"]["centre"], abs=20)
    for segment, plane in zip(seg.SegmentSequence[:-1], seg.pixel_array, strict=False):
        group = content(report)[segment.TrackingID]
        assert group["Referenced Segmentation Frame"][0].ReferencedSegmentNumber == segment.SegmentNumber
        assert group["Area"][0] == pytest.approx(plane.sum() * step_mm**2, rel=2e-3)
    for path in analyze.files:
        assert_valid(path)


DRUSEN = tuple((x, y, 13) for x in range(600, 790, 45) for y in range(620, 810, 45))


def test_drusen_in_both_eyes_are_measured_staged_and_scored(analyze):
    study = factory.study()
    left = factory.painted(yellow=DRUSEN)
    summary, (*_, report) = analyze(*(factory.photograph(*eye, **study) for eye in (("R", left[:, ::-1]), ("L", left))))
    for eye in summary["eyes"]:
        (image,) = eye["images"]
        assert (eye["amd"]["grade"], eye["amd"]["form"], eye["areds"]["grade"]) == ("intermediate", "dry", "3")
        assert (eye["retinopathy"]["grade"], eye["maculopathy"]["grade"]) == ("R0", "M0")
        cited = [image["lesions"][number - 1] for number in eye["amd"]["rule"]["lesions"]]
        assert len(cited) >= 15
        assert all(spot["lesion"] == "drusen" and spot["diameter_um"] > 125 for spot in cited)
    assert summary["simplified_score"] == {"points": [2, 4], "five_year_percent": [12, 50], "reason": None}
    groups = content(report)
    assert groups["Both eyes: AREDS simplified score"]["Five-year risk of late AMD, at least"] == [12]
    assert "a druse over 125 µm" in groups["Left eye: AMD stage (Beckman)"]["Rule that gave the grade"][0]
    assert len(groups["Drusen, left eye"]["Area"]) == 5  # in all, in the macula, and in three rings
    for path in analyze.files:
        assert_valid(path)


def test_dirt_in_the_camera_is_no_retinopathy(analyze):
    dirt, study = ((880, 900, 8), (560, 830, 8)), factory.study()
    both = [factory.photograph(side, factory.painted(side, dark=dirt), **study) for side in "RL"]
    assert analyze(both[1])[0]["eyes"][0]["retinopathy"]["score"] > 0.15
    for eye in analyze(*both)[0]["eyes"]:
        assert (eye["retinopathy"]["grade"], eye["retinopathy"]["score"] < 0.05) == ("R0", True)
        assert eye["images"][0]["dirt_spots"] >= 1
        assert any("left out as dirt" in note for note in eye["notes"])


def test_an_undecodable_image_is_declined_by_name_and_the_others_are_graded(analyze):
    study = factory.study()
    broken = factory.with_stream(factory.photograph("R", **study), b"\xff\xd8 no JPEG follows")
    summary, (report,) = analyze(broken, factory.photograph("L", **study))
    right, left = summary["eyes"]
    assert [entry["sop_instance_uid"] for entry in summary["declined"]] == [broken.SOPInstanceUID]
    assert (right["referral"], right["amd"]["grade"], right["amd"]["score"]) == ("review", None, None)
    assert (left["amd"]["grade"], summary["referral"]) == ("none", "review")
    stage = content(report)["Right eye: AMD stage (Beckman)"]
    assert (stage["AMD stage (Beckman)"], stage["Abstained"]) == (["Not graded: this is not a normal result"], ["Yes"])
    assert stage["Reason for abstaining"] == right["amd"]["abstain"] == [summary["declined"][0]["reason"]]
    assert_valid(analyze.files[0])


def test_an_error_in_one_images_analysis_costs_the_study_nothing_else(analyze, monkeypatch):
    monkeypatch.setattr("amdnode.oct.analysis.analyse_scan", lambda *_: 1 / 0)
    study = factory.study()
    summary, _ = analyze(factory.scan(**study), factory.photograph("L", **study))
    assert [eye["referral"] for eye in summary["eyes"]] == ["review", "none"]


def test_an_operating_point_that_the_bundle_lacks_is_not_claimed(tmp_path, models, monkeypatch):
    files = factory.save(tmp_path, factory.line())
    protocol = shipped_protocol().model_copy(update={"operating_point": "specific"})
    monkeypatch.delitem(models["fundus-stage"].bundle.metadata.operating_points, "specific", raising=False)
    made_by = pipeline.analyze(files, models, Order(frozenset()), protocol=protocol).summary.made_by
    assert made_by["operating_point"] == "the bundle's own as it has no specific one"


def out_of_memory(*_):
    raise MemoryError


@pytest.mark.parametrize(
    ("module", "part", "left"),
    [
        (pipeline, "build_seg", {"SR", "DOC", "OT"}),
        (pipeline.objects, "build_pdf", {"SEG", "SR", "OT"}),
        (pipeline.objects, "page_pictures", {"SEG", "SR", "DOC", "OT"}),
        (pictures, "of_scan", {"SEG", "SR", "DOC"}),
        (documents, "_capture", {"SEG", "SR", "DOC"}),
        (sr, "_finding_groups", {"SEG", "SR", "DOC", "OT"}),
    ],
)
def test_no_part_takes_the_others_down(tmp_path, models, monkeypatch, module, part, left):
    monkeypatch.setattr(module, part, out_of_memory)
    order = Order(frozenset({"sr", "pdf", "images"}))
    results = pipeline.analyze(factory.save(tmp_path, factory.line()), models, order)
    assert {one.Modality for one in results.objects} == left
    assert (results.summary.eyes[0].amd.grade, len(results.failures)) == ("intermediate", 1)


def test_a_fault_of_the_machine_is_not_blamed_on_the_image(tmp_path, models, monkeypatch):
    monkeypatch.setattr("amdnode.oct.analysis.analyse_scan", out_of_memory)
    results = pipeline.analyze(factory.save(tmp_path, factory.line()), models)
    assert (results.summary.referral, results.failures) == ("review", ("an image's analysis failed (MemoryError)",))
    assert "ran out of memory" in results.summary.declined[0].reason


def test_the_history_and_the_clinical_facts_are_this_patients_own(tmp_path, models):
    files = factory.save(tmp_path, factory.photograph("R", StudyDate="20260101"))
    patient = {"id": factory.IDENTIFIERS["PatientID"], "birth_date": "1947-06-23"}
    own, other = (factory.visit("2025-01-01", factory.record({"amd": "late"}), **one) for one in (patient, {}))
    treated = ClinicalFacts(laterality="R", under_treatment=True, patient=other.patient)
    for visit, referral in ((own, "review"), (other, "none")):
        order = Order(frozenset(), visits=(visit,), clinical=(treated,))
        assert pipeline.analyze(files, models, order).summary.referral == referral


def test_a_failed_image_beside_a_healthy_one_is_not_passed_over(analyze):
    study = factory.study()
    healthy = factory.photograph("L", **study)
    for failed in (
        factory.photograph(None, data.rocket(), **study),
        factory.scan(data.camera()[None], ImageLaterality="L", **study),
    ):
        assert analyze(healthy, failed)[0]["referral"] == "review"


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_image_is_never_a_healthy_eye(analyze, level):
    for image in (
        factory.photograph(pixels=np.full((600, 600, 3), level, np.uint8)),
        factory.scan(np.full((2, 496, 512), level, np.uint8)),
    ):
        (eye,) = analyze(image)[0]["eyes"]
        assert (eye["amd"]["grade"], eye["referral"]) == (None, "review")


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": uid.CTImageStorage, "Modality": "CT"},
        {"SOPClassUID": uid.VLPhotographicImageStorage, "Modality": "XC"},
    ],
)
def test_nothing_is_written_into_a_study_with_no_eye_image(analyze, attributes):
    summary, results = analyze(factory.photograph(None, data.astronaut(), **attributes))
    assert (results, summary["eyes"], len(summary["declined"])) == ([], [], 1)
    assert summary["referral"] != "none"


def test_a_study_with_only_an_ungradable_kind_of_eye_image_goes_to_review(analyze):
    summary, (report,) = analyze(factory.photograph(SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.5"))
    assert summary["referral"] == "review"
    assert "wide-field" in content(report)["Study"]["Declined image"][0]
    assert_valid(analyze.files[0])


def test_sparse_and_malformed_headers_still_give_valid_results(analyze):
    image = factory.scan(ImageLaterality=None, PatientSex="U", PatientAge="7 years", StudyTime="25:00")
    image.OriginalAttributesSequence = [item(ModifiedAttributesSequence=[item(PatientName="Former^Name")])]
    for keyword in ("AccessionNumber", "StudyDate", "PatientName", "PatientBirthDate"):
        delattr(image, keyword)
    summary, results = analyze(image)
    assert (summary["eyes"][0]["laterality"], len(results)) == (None, 2)
    for path in analyze.files:
        assert b"Former" not in path.read_bytes()
        assert_valid(path)


@pytest.mark.parametrize(("charset", "name"), [("ISO_IR 100", "Müller^Zoë"), ("GB18030", "Wang^XiaoDong=王^小东")])
def test_results_are_filed_under_the_same_patient(analyze, charset, name):
    image = factory.scan(SpecificCharacterSet=charset, PatientName=name, IssuerOfPatientID="Clinic", PatientSex="F")
    for result in analyze(image)[1]:
        for keyword in (*factory.IDENTIFIERS, "IssuerOfPatientID", "PatientSex", "StudyInstanceUID", "StudyDate"):
            assert result[keyword].value == image[keyword].value


def test_two_patients_under_one_study_are_never_mixed(analyze):
    study = factory.study()
    stranger = factory.scan(**study | {"PatientID": "other"})
    summary, (report,) = analyze(stranger, factory.photograph("L", **study))
    assert (report.PatientID, summary["referral"]) == (study["PatientID"], "review")
    assert "patient differs" in summary["declined"][0]["reason"]


def test_a_revision_made_after_a_purge_names_its_images_and_keeps_the_earlier_referral(analyze):
    image = factory.photograph()
    summary, (report,) = analyze(image, predecessor=Predecessor(1, "1.2.3", "1.2.4", Referral.URGENT, 2))
    assert (summary["referral"], summary["eyes"][0]["referral"]) == ("urgent", "none")
    assert f"covers only these images: {image.SOPInstanceUID}" in content(report)["Study"]["Comment"][-1]
    assert_valid(analyze.files[0])


def test_results_are_encoded_exactly_as_pydicom_would(tmp_path, models):
    study = factory.study(PatientName="Müller^Zoë=山田^太郎")
    files = factory.save(tmp_path, factory.scan(**study), factory.photograph(**study))
    results = pipeline.analyze(files, models, Order(frozenset(["seg", "sr", "pdf", "images"]))).objects
    assert {one.Modality for one in results} == {"SEG", "SR", "DOC", "OT"}
    for result, path in zip(results, factory.save(tmp_path, *results), strict=True):
        assert bytes(encode(result)) == path.read_bytes()
