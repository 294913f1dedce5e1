"""What every result object states: whose it is, what made it, and which revision it is."""

import re
from dataclasses import dataclass
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import generate_uid

from amdnode import __version__
from amdnode.domain.revision import Predecessor
from amdnode.grading.protocol import Protocol
from amdnode.ingest.header import MANUFACTURER, Instance, day, text
from amdnode.report.codes import SCHEME
from amdnode.report.wording import NOT_CERTIFIED

DISCLAIMER = f"Unverified result. {NOT_CERTIFIED}"
_COPIED = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID", "AccessionNumber", "StudyID"),
    *("ReferringPhysicianName", "StudyDescription"),
)
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")


@dataclass(frozen=True)
class Edition:
    """One revision of one study's results."""

    subject: Instance
    protocol: Protocol
    models: dict[str, str]  # name to checksums
    predecessor: Predecessor | None
    point_applies: bool = True  # false if the bundle in use lacks the operating point that the protocol asks for

    @property
    def revision(self) -> int:
        return self.predecessor.revision + 1 if self.predecessor else 1

    @property
    def provenance(self) -> dict[str, str]:
        point = self.protocol.operating_point
        used = point if self.point_applies else f"the bundle's own as it has no {point} one"
        return {"protocol": self.protocol.identity, "operating_point": used, **self.models}

    @property
    def made_by(self) -> dict[str, str]:
        return {"software": __version__, **self.provenance}

    def series(self, content: str, number: int) -> dict[str, Any]:
        """highdicom's arguments for a new object in a series of its own."""
        scheme = hd.coding_schemes.CodingSchemeIdentificationItem(SCHEME, name="amdnode private codes")
        return {
            "series_instance_uid": new_uid(),
            "series_number": 9000 + 100 * self.revision + number,
            "series_description": f"{content}, amdnode revision {self.revision}",
            "sop_instance_uid": new_uid(),
            "instance_number": 1,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": __version__,
            "device_serial_number": "0",
            "coding_schemes": [scheme],
        }

    def stand_in(self, class_uid: str, uid: str, series_uid: str) -> Dataset:
        """A clean header for highdicom to copy from. Nothing else of a source header reaches a result."""
        source, header = self.subject.header, Dataset()
        header.SpecificCharacterSet = "ISO_IR 192"
        header.SOPClassUID, header.SOPInstanceUID, header.SeriesInstanceUID = class_uid, uid, series_uid
        for keyword in _COPIED:
            setattr(header, keyword, text(source, keyword).replace("\\", " "))
        for keyword in ("PatientBirthDate", "StudyDate"):
            setattr(header, keyword, day(source, keyword))
        time, sex = text(source, "StudyTime").replace(":", ""), text(source, "PatientSex")
        header.StudyTime = time if _TIME.fullmatch(time) else None
        header.PatientSex = sex if sex in ("M", "F", "O") else None
        return header


def reference(class_uid: str, uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = class_uid, uid
    return item


def new_uid() -> str:
    return generate_uid(prefix=None)
