"""`amdnode dataset`: the right labels on the right images, and nothing that names a patient."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdnode import pipeline
from amdnode.dataset.build import Plan, build, split_of
from amdnode.dataset.privacy import Pseudonyms
from amdnode.dataset.tables import read_corpus
from amdnode.dataset.vocabulary import declare_lesions
from amdnode.demo.overlay import masks_by_frame
from amdnode.domain.arrays import resize
from amdnode.report.overlays import legend
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture, write_png
from amdnode.training.augment import recompress
from testkit import factory
from testkit.tools import amdnode, shared


@cache
def real(number):
    return read_picture(sorted(shared("data/images/odir").iterdir())[number], colour=True)


def disc(shape, x, y, radius=20):
    return cv2.circle(np.zeros(shape[:2], np.uint8), (x, y), radius, 1, -1) > 0


@pytest.fixture
def site(tmp_path):
    (tmp_path / "in").mkdir()

    def built(*objects, table=None, lesions=()):
        factory.save(tmp_path / "in", *objects)
        if table:
            (tmp_path / "in/grades.csv").write_text(table)
        (out := tmp_path / "out").mkdir()
        plan = Plan("site", 30, declare_lesions(lesions), Pseudonyms(tmp_path / "key"))
        account = build([tmp_path / "in"], table and tmp_path / "in/grades.csv", out, plan, iter)
        return account.items and read_corpus(out), account

    return built


def test_the_folder_holds_the_grades_and_nothing_that_names_a_patient(tmp_path):
    study, (rows, columns) = factory.study(PatientSex="F", PatientBirthDate="19200101"), real(0).shape[:2]
    lettered = cv2.putText(real(0).copy(), "DOE 1947", (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
    frames = factory.drusen_volume().copy()
    for frame in frames:
        cv2.putText(frame, "DOE 1947", (300, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255)
    images = [factory.photograph("L", lettered, Manufacturer="=Acme", DeviceSerialNumber="SN-99", **study)]
    images += [
        factory.scan(frames, **study),
        factory.photograph("R", np.full((rows, columns, 3), 255, np.uint8), **study),
    ]
    (source := tmp_path / "in").mkdir()
    factory.save(source, *images)
    write_png(source / "Doe_Jane.png", real(1))
    table = f"Patient ID,Eye,File,DR,OCT,Name,Keywords\n{study['PatientID']},L,,3,,Doe,glaucoma like Mrs Doe\n"
    table += f"{study['PatientID']},R,,0,drusen,Doe\n"
    (tmp_path / "grades.csv").write_text(table + "P-4711,R,doe_jane,1,,Doe\nP-gone,R,,1,,Roe\n")
    options = ["--grades", tmp_path / "grades.csv", "--key", tmp_path / "key", "--log", tmp_path / "log.csv"]
    result = amdnode("dataset", source, "--out", tmp_path / "out", *options, check=True)
    corpus = read_corpus(tmp_path / "out")

    assert {(row.eye, row.dr, row.age, row.sex, row.camera) for row in corpus.photos} == {
        ("R", 1, None, None, None),
        ("L", 3, 90, "F", "'=Acme"),
    }
    assert [(row.diagnosis, row.frame, row.row_mm) for row in corpus.scans] == [
        ("drusen", n + 1, 0.0039) for n in range(5)
    ]
    photograph = next(row for row in corpus.photos if row.eye == "L")
    assert photograph.keywords == "glaucoma,other abnormality"
    assert {(row.patient, row.split) for row in corpus.scans} == {(photograph.patient, photograph.split)}
    stored, scan = read_picture(photograph.image, colour=True), read_picture(corpus.scans[2].image, colour=False)
    assert (lettered[:16, :80].max(), stored[:16, :80].max()) == (255, 0)
    assert np.array_equal(stored[100:-100, 100:-100], real(0)[100:-100, 100:-100])
    assert np.ptp(scan[18:31, 302:380]) == 0
    assert np.array_equal(scan[200:290], frames[2][200:290])

    secrets = [*factory.IDENTIFIERS.values(), study["StudyDate"], "SN-99", "P-4711", "Doe", images[0].SOPInstanceUID]
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    text = "".join(f"{path.name} {path.read_text() if path.suffix == '.csv' else ''}" for path in files)
    assert [secret for secret in (*secrets, study["StudyInstanceUID"]) if secret in text] == []
    assert len(files) == 2 + 2 + 5
    assert "colour fundus photograph" in result.stdout  # the white picture's refusal
    assert "grades.csv, line 5,no image was found" in (tmp_path / "log.csv").read_text().replace('"', "")

    amdnode("dataset", source, "--out", tmp_path / "again", *options, check=True)
    assert (tmp_path / "again/photos.csv").read_text() == (tmp_path / "out/photos.csv").read_text()
    assert "is not empty" in amdnode("dataset", source, "--out", tmp_path / "out", *options).stderr


@given(st.integers(0, 10**6), st.integers(0, 99))
def test_a_test_patient_stays_one_when_the_share_grows(first, percent):
    splits = [
        [split_of(str(patient), share) for share in (percent, percent + 1)] for patient in range(first, first + 500)
    ]
    assert ["test", "train"] not in splits
    assert np.mean([now == "test" for now, _ in splits]) == pytest.approx(percent / 100, abs=0.09)


@pytest.mark.parametrize(
    ("second", "message"),
    [({"ImageLaterality": "R"}, "more than one eye"), ({"StudyDate": "20200101"}, "more than one date")],
)
def test_a_grade_is_never_guessed_onto_another_eye_or_visit(site, second, message):
    images = factory.photograph("L", real(0), PatientID="1"), factory.photograph("L", real(1), PatientID="1", **second)
    with pytest.raises(UserError, match=message):
        site(*images, table="patient,dr\n1,4")


def test_copies_are_reported_even_when_resized_and_saved_again(site):
    smaller = recompress(resize(real(0), 420, 420), 70)
    pixels = {"1": [real(0), smaller, real(2)], "2": [real(1)], "3": [real(1)]}
    images = [factory.photograph("L", one, PatientID=patient) for patient, own in pixels.items() for one in own]
    corpus, account = site(*images, table="patient,dr\n1,0\n2,0\n3,0")
    assert sorted(fate for *_, fate in account.duplicates) == ["left out, as their patient differs", "one is kept"]
    assert {row.image for row in corpus.photos} == set(corpus.photos[0].image.parent.iterdir())
    assert len(corpus.photos) == 2


@pytest.mark.parametrize("with_own_seg", [True, False])
def test_only_what_a_person_drew_or_corrected_becomes_a_mask(site, models, tmp_path, with_own_seg):
    pixels = read_picture(sorted(shared("data/images/idrid-lesions").iterdir())[0], colour=True)
    image = factory.photograph(None, resize(pixels, len(pixels) // 3, pixels.shape[1] // 3))
    (own,) = (one for one in pipeline.analyze(factory.save(tmp_path, image), models).objects if one.Modality == "SEG")
    (planes,) = masks_by_frame(own).values()
    resaved = {legend(own)[number][0]: mask for number, mask in planes.items()}
    corrected = resaved["Retinal haemorrhage"] = resaved["Retinal haemorrhage"] | disc(
        (image.Rows, image.Columns), 400, 400
    )
    atrophy, nothing = disc(corrected.shape, 900, 400), np.zeros_like(corrected)
    segs = [
        factory.drawn_seg(image, resaved),
        factory.drawn_seg(image, {"Geographic Atrophy": disc(corrected.shape, 50, 50)}, ContentDate="20200101"),
        factory.drawn_seg(image, {"geographic atrophy": atrophy, "CWS": nothing, "Segment 3": ~nothing}),
        factory.drawn_seg(image, {"Microaneurysms": disc(corrected.shape, 700, 300)}, "AUTOMATIC"),
    ]
    corpus, account = site(image, *([own] if with_own_seg else []), *segs, lesions=["Geographic atrophy"])
    (row,) = corpus.photos
    assert set(row.mask_values) == {2, 4, 20}
    mask = read_picture(row.mask, colour=False)
    assert np.array_equal(mask[~atrophy], 2 * corrected[~atrophy])
    assert (mask[atrophy] == 20).all()
    assert [(lesion.value, lesion.name) for lesion in corpus.lesions] == [(20, "geographic_atrophy")]
    assert any("Segment 3" in note for note in account.notes)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_each_kind_of_seg_gives_the_same_mask(site, kind):
    image, masks = factory.photograph("L", real(0)), [disc(real(0).shape, x, 250) for x in (150, 300)]
    corpus, _ = site(image, factory.drawn_seg(image, dict(zip(("MA", "Drusen"), masks, strict=True)), kind=kind))
    assert np.array_equal(read_picture(corpus.photos[0].mask, colour=False), masks[0] + 6 * masks[1])


@pytest.mark.parametrize("ground", ["white", "photograph"])
def test_a_mask_on_another_ground_than_black_is_refused(site, tmp_path, ground):
    write_png(tmp_path / "in/a.png", real(0))
    picture = real(0).copy() if ground == "photograph" else np.full_like(real(0), 255)
    write_png(tmp_path / "in/mask.png", cv2.circle(picture, (250, 250), 20, (255, 0, 0), -1))
    with pytest.raises(UserError, match="mostly painted"):
        site(table="image,patient,drusen\na.png,1,mask.png")


def test_amdnodes_own_seg_alone_labels_nothing(site, models, tmp_path):
    image = factory.scan()
    results = pipeline.analyze(factory.save(tmp_path, image), models).objects
    corpus, account = site(image, *results)
    assert not corpus
    assert any("a program drew" in note for note in account.notes)


def test_a_bscans_outline_that_a_viewer_only_saved_again_is_no_label(site, models, tmp_path):
    image = factory.line()
    (own,) = (one for one in pipeline.analyze(factory.save(tmp_path, image), models).objects if one.Modality == "SEG")
    (planes,) = masks_by_frame(own).values()
    corpus, account = site(image, factory.drawn_seg(image, {"Drusen": planes[1]}))
    assert not corpus
    assert any("without a correction" in note for note in account.notes)


def test_an_outline_lands_on_its_own_bscan_of_a_reversed_volume(site):
    image = factory.scan()
    for frame in range(5):
        factory.place(image, frame, [0, 0, -0.125 * frame])
    fluid = disc((image.Rows, image.Columns), 100, 250)
    corpus, _ = site(image, factory.drawn_seg(image, {"SRF": fluid}, frame=1))
    assert [row.mask_values for row in corpus.scans] == [(), (), (), (), (2,)]
    assert np.array_equal(
        read_picture(corpus.scans[4].image, colour=False)[200:290], factory.drusen_volume()[0][200:290]
    )
    assert np.array_equal(read_picture(corpus.scans[4].mask, colour=False), 2 * fluid)


def test_a_table_can_give_a_mask_or_say_that_there_is_none(site, tmp_path):
    outline = disc(real(0).shape, 250, 250)
    for name, pixels in {"a": real(0), "b": real(1), "c": real(2), "masks/a": outline * np.uint8(255)}.items():
        write_png(tmp_path / "in" / f"{name}.png", pixels)
    corpus, _ = site(table="image,patient,IRMA\na.png,1,masks\\a.png\nb.png,2,no\nc.png,3,yes", lesions=["IRMA"])
    assert [read_picture(row.mask, colour=False).sum() for row in corpus.photos] == [20 * outline.sum(), 0]
