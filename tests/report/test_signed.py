"""A person's grades as a verified SR and page."""

from io import BytesIO

import pytest
from pypdf import PdfReader

from amdnode import pipeline
from amdnode.domain.referral import Referral
from amdnode.domain.revision import USUAL_KINDS, Predecessor
from amdnode.grading.files import shipped_protocol
from amdnode.report.signed import build_signed
from amdnode.support.errors import UserError
from testkit import factory
from testkit.tools import assert_valid


@pytest.fixture(scope="module")
def sign(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    images = factory.save(folder, factory.line(PatientName="Yamada^Tarou=山田^太郎"))
    results = pipeline.analyze(images, models)
    seg, report, page = factory.save(folder, *results.objects)
    unverified = results.objects[1]
    predecessor = Predecessor(1, unverified.SeriesInstanceUID, unverified.SOPInstanceUID, Referral.ROUTINE, 0)
    files = {"image": images[0], "seg": seg, "report": report, "page": page}

    def call(signed, left=tuple(files)):
        paths = [files[name] for name in left]
        objects = build_signed(signed, results.summary, paths, predecessor, shipped_protocol(), USUAL_KINDS)
        for path in factory.save(folder, *objects):
            assert_valid(path)
        return objects[0], PdfReader(BytesIO(objects[1].EncapsulatedDocument)).pages[0]

    call.unverified = unverified
    return call


@pytest.mark.parametrize("left", [("image", "seg", "report", "page"), ("report", "page"), ("image",)])
def test_the_graders_word_replaces_the_models_whatever_files_are_left(sign, left):
    report, page = sign(factory.signature({"amd": "late"}, "urgent", grader="Zoë O'Neil", comment="<b>wet</b>"), left)
    groups, words = factory.content(report), " ".join(page.extract_text().split())
    assert (report.VerificationFlag, report.PatientName) == ("VERIFIED", "Yamada^Tarou=山田^太郎")
    assert report.VerifyingObserverSequence[0].VerifyingObserverName.family_name == "Zoë O'Neil"
    replaced = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert replaced.ReferencedSOPInstanceUID == sign.unverified.SOPInstanceUID
    assert groups["Study"]["Referral"] == ["Urgent referral"]
    assert groups["Right eye: AMD stage (Beckman)"]["AMD stage (Beckman)"] == ["Late AMD, neovascular"]
    assert "intermediate" not in str(report)
    assert ("Drusen, right eye" in groups, bool(page.images)) == ("report" in left, "page" in left)
    for expected in ("Urgent referral", "signed by Zoë O'Neil", "<b>wet</b>", "was: At least intermediate AMD"):
        assert expected in words
    assert "Unverified" not in words


def test_an_eye_that_only_the_grader_or_only_the_model_graded_is_reported_as_such(sign):
    report, page = sign(factory.signature({"amd": "none"}, "none", side="L"))
    groups, words = factory.content(report), " ".join(page.extract_text().split())
    assert (groups["Study"]["Referral"], groups["Left eye"]["Referral"]) == (["Routine referral"], ["No referral"])
    assert "Right eye: At least intermediate AMD; this eye's result is automatic, and was not verified" in words
    assert "No AMD seen" in words


def test_with_no_file_left_nothing_is_made_up(sign):
    with pytest.raises(UserError, match="None of this study's files is left"):
        sign(factory.signature({"amd": "none"}), ())
