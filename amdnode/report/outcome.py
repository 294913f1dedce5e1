"""A study's outcome."""

from dataclasses import dataclass

from amdnode.domain.evidence import Reading
from amdnode.domain.images import Declined, Laterality
from amdnode.domain.referral import Reason, Referral
from amdnode.grading.change import Trend
from amdnode.grading.eyes import Eye
from amdnode.grading.rules import Grounds, Verdict
from amdnode.grading.simplified import Risk
from amdnode.ingest.header import Instance
from amdnode.report.common import Edition
from amdnode.report.seg import Overlay


@dataclass(frozen=True)
class ImageOutcome:
    sources: list[Instance]
    reading: Reading
    verdicts: dict[str, Verdict]
    overlay: Overlay | None
    key_frame: str = ""  # which B-scan the picture shows, as the viewer counts
    key_bscan: int | None = None  # the same, from 0, in the order of their positions


@dataclass(frozen=True)
class Outcome:
    edition: Edition
    eyes: list[Eye]
    images: list[ImageOutcome]
    declined: list[Declined]
    simplified_score: Risk | None
    trends: dict[Laterality | None, list[Trend]]
    reasons: tuple[Reason, ...] = ()  # for a referral that is no single eye's

    @property
    def referral(self) -> Referral:
        """The highest of the eyes'. What was found in images since purged still stands."""
        if not self.eyes:
            return Referral.REVIEW  # with nothing judged, "none" would read as a healthy patient
        earlier = self.edition.predecessor
        standing = earlier.referral if earlier and earlier.purged_images else Referral.NONE
        return max([standing, *(eye.referral for eye in self.eyes), *(one.referral for one in self.reasons)])

    @property
    def notes(self) -> list[str]:
        earlier = self.edition.predecessor
        if not self.eyes:
            return ["The study holds no eye image: nothing was graded, and no result was written."]
        subject, notes = self.edition.subject, []
        if subject.clock_is_wrong:
            notes.append(
                "The study is dated in the future, so it is not compared with others. Check the device's clock."
            )
        elif not (subject.identity.is_identified and subject.taken):
            notes.append("Without a patient ID, a birth date and a study date, no earlier study is compared.")
        if not earlier:
            return notes
        notes.append(f"Revision {self.edition.revision} replaces report {earlier.report_uid}.")
        if earlier.purged_images:
            covered = ", ".join(source.uid for image in self.images for source in image.sources) or "none"
            notes.append(
                f"This revision covers only these images: {covered}. {earlier.purged_images} earlier image(s) were "
                f"already purged; their findings in earlier revisions still stand (referral: {earlier.referral})."
            )
        return notes

    def images_of(self, eye: Eye) -> list[ImageOutcome]:
        return [image for image in self.images if image.reading.laterality == eye.laterality]

    def image_number(self, eye: Eye, grounds: Grounds) -> int:
        """Which of the eye's images a rule fired on, counted from 1."""
        return 1 + [image.reading is grounds.reading for image in self.images_of(eye)].index(True)
