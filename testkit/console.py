"""The console on a bench: a ledger and a clock that tests turn, with results made up instead of analysed."""

from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

from pydicom.uid import OphthalmicTomographyImageStorage

from amdnode.domain.results import EyeResult
from amdnode.domain.signed import SignedEye
from amdnode.grading.files import shipped_protocol
from amdnode.node.review import cases, grades, worklist
from amdnode.web.server import serving
from amdnode.workers.local import AnalysisFailed
from testkit.harness import Bench

GRADES = {"none": "none", "routine": "intermediate", "review": None, "urgent": "late"}


class GradingBench(Bench):
    """Each result has a right eye, with one OCT scan and the AMD stage that fits `referral`."""

    device = "Scanner"

    def analyse(self, job):
        product, grade = super().analyse(job), GRADES[self.referral]
        amd = {"grade": grade, "score": 0.5, "confidence": None, "abstain": [] if grade else ["too dark"]}
        scan = {"kind": "OCT", "device": self.device, "sop_instance_uids": list(product.digests), "findings": []}
        eye = EyeResult(
            laterality="R",
            referral=self.referral,
            quality="usable",
            amd=amd | {"neovascular": grade == "late", "neovascular_score": 0.5},
            images=[scan | {"quality": "usable", "grades": {"amd": grade}}],
            clinical=next((one for one in job.order.clinical if one.laterality == "R"), None),
            **{name: [] for name in ("review_reasons", "notes", "not_assessed")},
        )
        return replace(product, summary=product.summary.model_copy(update={"eyes": [eye]}))

    def add(self, study, referral, **attributes):
        """A new study, or a new revision of one."""
        self.referral = referral
        self.receive(
            study, f"{study}.1", pixels=f"{self.now}", SOPClassUID=OphthalmicTomographyImageStorage, **attributes
        )
        self.work()

    def add_failing(self, study):
        """An image whose analysis fails until its study is set aside."""

        def fail(_job):
            raise AnalysisFailed("out of memory")

        self.receive(study, f"{study}.2")
        self.work(fail)

    def sign(self, who, study, grade, referral, comment=""):
        """As someone who has just opened the study."""
        with self.ledger.reading() as session:
            found = cases.study_named(session, study)
            seen = cases.latest_revision(session, found), len(cases.versions(session, found))
        eyes = (SignedEye(laterality="R", grades={"amd": grade}, referral=referral),)
        return grades.sign(self.ledger, self.config, who, grades.Submission(study, *seen, eyes, comment))

    def listed(self):
        return {row["study"]: row["priority"] for row in worklist.entries(self.ledger, self.config.graders)}


@contextmanager
def serving_bench(folder, **settings):
    with closing(GradingBench(folder, **settings)) as bench:
        bench.url = f"http://127.0.0.1:{bench.config.console.port}"
        parts = {"config": bench.config, "ledger": bench.ledger, "protocol": shipped_protocol()}
        bench.service = SimpleNamespace(troubles=list, faults=list, **parts)
        with serving(bench.service):
            yield bench
