"""A study's files to eye images, one at a time, with a reason for every file that yields none."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from pydicom import dcmread

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import Bearing, Declined, Kind, OctScan, Photograph, Refusal
from amdnode.ingest import triage
from amdnode.ingest.geometry import Frame, Layout, lay_out_photograph, lay_out_scan
from amdnode.ingest.header import Instance, identify, text
from amdnode.ingest.pixels import check_size, decode, is_grey

_CORRECTABLE = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyDate",
)
_OTHER_PATIENT = "its patient differs from that of the study's latest image; correct the study and send it again"


@dataclass(frozen=True)
class Acquisition:
    image: Photograph | OctScan
    layout: Layout


class StudyReader:
    """Reads the files of one study, given oldest first. Of two with one SOP Instance UID, the later counts.

    `refused` names files that must not be decoded, with the reason. `on_files` is told of each file before it is
    opened, so that a caller in another process knows what a crash was working on.
    """

    def __init__(
        self, files: Sequence[Path], refused: Mapping[Path, str], on_files: Callable[[list[Path]], None]
    ) -> None:
        self._refused, self._on_files = refused, on_files
        self.instances: dict[str, Instance] = {}
        for path in files:
            instance = identify(path)
            self.instances.pop(instance.uid, None)
            self.instances[instance.uid] = instance
        self._refusals: dict[str, tuple[str, Bearing]] = {}
        self._contents: dict[str, str] = {}

    @property
    def subject(self) -> Instance:
        return triage.subject_of(list(self.instances.values()))

    def acquisitions(self) -> Iterator[Acquisition]:
        for instances in self._group():
            try:
                check_size(instances)
            except Refusal as refusal:
                self.decline(instances, refusal)
                continue
            if decoded := self._decode(instances):
                acquisition = self._assemble(decoded, len(instances) - len(decoded))
                self._on_files([instance.path for instance in decoded])
                yield acquisition

    def picture(self, uid: str) -> Pixels | None:
        """Any single picture of this patient, graded or not, if it can be decoded."""
        instance = self.instances.get(uid)
        if not instance or instance.class_uid not in triage.GRADED_CLASSES or instance.path in self._refused:
            return None
        try:
            check_size([instance])
            return (
                decode(instance)[0] if instance.patient == self.subject.patient and instance.frame_count == 1 else None
            )
        except Refusal:
            return None

    def decline(self, instances: Sequence[Instance], refusal: Refusal) -> None:
        self._refusals.update({instance.uid: (refusal.reason, refusal.bearing) for instance in instances})

    def decline_by_pixels(self, instances: Sequence[Instance], reason: str) -> None:
        """From an eye device's own class that may be a failed image; from a general one, it is something else."""
        general = instances[0].class_uid in triage.GENERAL_PICTURES
        self.decline(instances, Refusal(reason, Bearing.COMPANION if general else Bearing.LOST))

    def declined(self) -> list[Declined]:
        """Once every acquisition is read: all that was not graded.

        A general picture class proves no eye. Unless its header names one, such a picture counts only if it was
        lost unseen from a study that has other eye images.
        """

        def vouched(instance: Instance) -> bool:
            return instance.class_uid not in triage.GRADED_CLASSES or triage.claims_eye(instance)

        eye_study = any(uid not in self._refusals or triage.claims_eye(one) for uid, one in self.instances.items())
        declined = []
        for uid in filter(self._refusals.__contains__, self.instances):
            instance, (reason, bearing) = self.instances[uid], self._refusals[uid]
            counts = vouched(instance) or (eye_study and bearing is Bearing.LOST)
            side = None if reason == _OTHER_PATIENT else instance.laterality
            kind = triage.expected_kind(instance)
            declined.append(
                Declined(uid, reason, bearing if counts else Bearing.UNRELATED, kind, side, instance.device)
            )
        return declined

    def digests(self) -> dict[str, str]:
        """For each eye image, a digest of all that its result depends on. Transfer syntax is no part of it."""
        unrelated = {item.sop_instance_uid for item in self.declined() if item.bearing is Bearing.UNRELATED}
        digests = {}
        for uid in self.instances.keys() - unrelated:
            instance = self.instances[uid]
            facts = [text(instance.header, keyword) for keyword in _CORRECTABLE]
            content = repr((facts, instance.laterality, self._contents.get(uid)))
            digests[uid] = hashlib.sha256(content.encode()).hexdigest()
        return digests

    def _group(self) -> list[list[Instance]]:
        """Admitted instances: each alone, but for the single B-scans of one series, which form one scan."""
        groups: dict[object, list[Instance]] = defaultdict(list)
        patient = self.subject.patient
        for instance in list(self.instances.values()):
            self._on_files([instance.path])
            try:
                instance = self.instances[instance.uid] = self._whole_header(instance)
                triage.admit(instance)
                if instance.patient != patient:
                    raise Refusal(_OTHER_PATIENT, Bearing.LOST)
            except Refusal as refusal:
                self.decline([instance], refusal)
                continue
            stack = (
                instance.series_uid,
                instance.laterality,
                text(instance.header, "Rows"),
                text(instance.header, "Columns"),
            )
            single_bscan = triage.expected_kind(instance) is Kind.OCT and instance.frame_count == 1
            groups[stack if single_bscan else instance.uid].append(instance)
        return list(groups.values())

    def _whole_header(self, instance: Instance) -> Instance:
        if instance.class_uid not in triage.GRADED_CLASSES:
            return instance
        if instance.path in self._refused:
            raise Refusal(self._refused[instance.path], Bearing.LOST)
        check_size([instance])
        try:
            return Instance(instance.path, dcmread(instance.path, stop_before_pixels=True, defer_size="64 MB"))
        except Exception as error:  # pydicom raises many kinds of error on damaged input
            raise Refusal("the file is damaged or incomplete; send the image again", Bearing.LOST) from error

    def _decode(self, instances: list[Instance]) -> dict[Instance, list[Pixels]]:
        decoded = {}
        for instance in instances:
            self._on_files([instance.path])
            try:
                decoded[instance] = _in_expected_colours(decode(instance), triage.expected_kind(instance))
            except Refusal as refusal:
                self.decline([instance], refusal)
        return decoded

    def _assemble(self, decoded: dict[Instance, list[Pixels]], undecodable: int) -> Acquisition:
        first = next(iter(decoded))
        image: Photograph | OctScan
        if triage.expected_kind(first) is Kind.PHOTOGRAPH:
            layout = lay_out_photograph(first)
            image = Photograph(decoded[first][0], first.laterality, layout.spacing_mm)
        else:
            layout = lay_out_scan(list(decoded), decoded[first][0].shape)
            frames = [decoded[frame.instance][frame.index] for frame in layout.frames]
            image = OctScan(frames, first.laterality, layout.spacing_mm, layout.raster, undecodable)
        for instance, pixels in decoded.items():
            content = hashlib.sha256(
                repr(Frame(instance, 0).numbers("PixelMeasuresSequence", "PixelSpacing", 2)).encode()
            )
            for frame in pixels:
                content.update(np.ascontiguousarray(frame).data)
            self._contents[instance.uid] = content.hexdigest()
        return Acquisition(image, layout)


def _in_expected_colours(frames: list[Pixels], kind: Kind) -> list[Pixels]:
    if kind is Kind.PHOTOGRAPH:
        # A frame with no light in it is a failed photograph, not a greyscale one: the quality model says so.
        if frames[0].ndim == 2 or (is_grey(frames[0]) and frames[0][::8, ::8].std() > 8):
            raise Refusal(triage.GREY)
        return frames
    if not is_grey(frames[0]):
        raise Refusal("a rendered report or false-colour picture; only greyscale B-scans are graded")
    return [frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
