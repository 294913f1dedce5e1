"""A study's files to eye images, one at a time, with a reason for every file that yields none."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from amdnode.domain.arrays import Pixels
from amdnode.domain.images import OUTER_EYE, Bearing, Declined, Kind, OctScan, Photograph, Refusal
from amdnode.ingest import triage
from amdnode.ingest.colours import is_blank, is_grey, is_page
from amdnode.ingest.faults import MISSING, declining
from amdnode.ingest.geometry import Frame, Layout, lay_out_photograph, lay_out_scan, localizer_uids
from amdnode.ingest.header import Instance, Source, Unidentifiable, day, identify, text
from amdnode.ingest.pixels import DAMAGED_FILE, check_size, decode
from amdnode.ingest.reading import read_file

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
    opened, so that a caller in another process knows what a crash was working on. `uids` are the files' SOP Instance
    UIDs, if the caller knows them: a file that cannot even be identified is declined under its own.

    A fault of the machine, such as a lack of memory, is raised and declines nothing.
    """

    def __init__(
        self,
        files: Sequence[Source],
        refused: Mapping[Path, str],
        on_files: Callable[[list[Path]], None],
        uids: Sequence[str] = (),
    ) -> None:
        self._refused, self._on_files = refused, on_files
        self.instances: dict[str, Instance] = {}
        self._unidentified: set[str] = set()
        for source, known_uid in zip(files, uids or [""] * len(files), strict=True):
            try:
                instance = source if isinstance(source, Instance) else identify(source)
            except Unidentifiable:
                self._unidentified.add(known_uid)
                self.instances.pop(known_uid, None)
                continue
            self._unidentified.discard(instance.uid)
            self.instances.pop(instance.uid, None)
            self.instances[instance.uid] = instance
        if not self.instances:
            raise Unidentifiable("none of the study's files can be read")
        self._refusals: dict[str, Refusal] = {}
        self.contents: dict[str, str] = {}  # a digest of each decoded instance, by UID
        self._pages: set[str] = set()

    @property
    def subject(self) -> Instance:
        return triage.subject_of(list(self.instances.values()))

    def acquisitions(self) -> Iterator[Acquisition]:
        for instances in self.groups():
            yield from self.read(instances)

    def read(self, instances: list[Instance]) -> Iterator[Acquisition]:
        """Decodes one of the `groups`."""
        try:
            check_size(instances)
        except Refusal as refusal:
            self.decline(instances, refusal)
            return
        photographs, bscans = self._decode(instances)
        found = [self._photograph(instance, pixels) for instance, pixels in photographs.items()]
        if bscans:
            lost = [one for one in instances if one not in bscans and one not in photographs and self._is_scan(one)]
            found.append(self._scan(bscans, sum(one.frame_count for one in lost)))
        for acquisition in found:
            self._on_files([instance.path for instance in acquisition.layout.instances])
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
        bare = type(refusal)(refusal.reason, refusal.bearing)  # its traceback would keep the pixels in memory
        self._refusals.update({instance.uid: bare for instance in instances})

    def decline_by_pixels(self, instances: Sequence[Instance], reason: str) -> None:
        """For what a model says is no fundus or B-scan. From an eye device's own class, it may be a failed image."""
        first = instances[0]
        other = first.class_uid in triage.GENERAL_PICTURES or first.uid in self._pages or reason == OUTER_EYE
        self.decline(instances, Refusal(reason, Bearing.COMPANION if other else Bearing.LOST))

    def declined(self) -> list[Declined]:
        """Once every acquisition is read: all that was not graded.

        A general picture class proves no eye. Unless its header names one, such a picture counts only if it was
        lost unseen from a study that has other eye images.
        """
        scans = [one for one in self.instances.values() if self._is_scan(one)]
        sides, localizers = {scan.laterality for scan in scans}, localizer_uids(scans)
        eye_study = any(uid not in self._refusals or triage.claims_eye(one) for uid, one in self.instances.items())
        declined = []
        for uid in filter(self._refusals.__contains__, self.instances):
            instance, refusal = self.instances[uid], self._refusals[uid]
            side, bearing = None if refusal.reason == _OTHER_PATIENT else instance.laterality, refusal.bearing
            if isinstance(refusal, triage.ScanCompanion):
                beside_scan = sides & {side, None} if side else sides
                bearing = Bearing.COMPANION if beside_scan else Bearing.LOST
            elif isinstance(refusal, triage.MaybeLocalizer):
                bearing = Bearing.COMPANION if uid in localizers else Bearing.LOST
            vouched = instance.class_uid not in triage.GRADED_CLASSES or triage.claims_eye(instance)
            if not vouched and not (eye_study and bearing is Bearing.LOST):
                bearing = Bearing.UNRELATED
            declined.append(
                Declined(uid, refusal.reason, bearing, triage.expected_kind(instance), side, instance.device)
            )
        return declined + [
            Declined(uid, MISSING, Bearing.LOST, Kind.PHOTOGRAPH, None) for uid in sorted(self._unidentified)
        ]

    def digests(self) -> dict[str, str]:
        """For each eye image, a digest of all that its result depends on. Transfer syntax is no part of it."""
        unrelated = {item.sop_instance_uid for item in self.declined() if item.bearing is Bearing.UNRELATED}
        contents = {uid: MISSING for uid in self._unidentified if uid}
        for uid in self.instances.keys() - unrelated:
            instance = self.instances[uid]
            facts = [text(instance.header, keyword) for keyword in _CORRECTABLE]
            if (taken := instance.taken) and taken.date() != day(instance.header, "StudyDate"):
                facts.append(str(taken.date()))
            contents[uid] = repr((facts, instance.laterality, self.contents.get(uid)))
        return {uid: hashlib.sha256(content.encode()).hexdigest() for uid, content in contents.items()}

    def _is_scan(self, instance: Instance) -> bool:
        """Whether it is a standard OCT scan that was graded, or whose loss already calls for review."""
        refusal = self._refusals.get(instance.uid)
        return triage.expected_kind(instance) is Kind.OCT and (not refusal or refusal.bearing is Bearing.LOST)

    def groups(self) -> list[list[Instance]]:
        """Admitted instances: each alone, but for a series of single B-scans or the parts of a concatenation."""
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
            groups[stack if single_bscan else text(instance.header, "ConcatenationUID") or instance.uid].append(
                instance
            )
        return list(groups.values())

    def _whole_header(self, instance: Instance) -> Instance:
        if instance.class_uid not in triage.GRADED_CLASSES:
            return instance
        if instance.path in self._refused:
            raise Refusal(self._refused[instance.path], Bearing.LOST)
        check_size([instance])
        if instance.read_frames:
            return instance
        with declining(DAMAGED_FILE):
            return Instance(instance.path, read_file(instance.path, stop_before_pixels=True, defer_size="64 MB"))

    def _decode(self, instances: list[Instance]) -> tuple[dict[Instance, Pixels], dict[Instance, list[Pixels]]]:
        """The photographs among them, and the B-scans."""
        photographs, bscans = {}, {}
        for instance in instances:
            self._on_files([instance.path])
            try:
                frames = decode(instance)
                kind = _kind_by_colour(frames, triage.expected_kind(instance))
            except Refusal as refusal:
                self.decline([instance], refusal)
                continue
            if kind is Kind.PHOTOGRAPH:
                photographs[instance] = frames[0]
            else:
                frames = bscans[instance] = [_grey(frame) for frame in frames]
            if is_page(frames[0]):
                self._pages.add(instance.uid)
            self.contents[instance.uid] = _content_digest(instance, frames)
        return photographs, bscans

    def _photograph(self, instance: Instance, pixels: Pixels) -> Acquisition:
        layout = lay_out_photograph(instance)
        return Acquisition(Photograph(pixels, instance.laterality, layout.spacing_mm), layout)

    def _scan(self, bscans: dict[Instance, list[Pixels]], undecodable: int) -> Acquisition:
        first = next(iter(bscans))
        layout = lay_out_scan(list(bscans), bscans[first][0].shape)
        frames = [bscans[frame.instance][frame.index] for frame in layout.frames]
        return Acquisition(OctScan(frames, first.laterality, layout.spacing_mm, layout.raster, undecodable), layout)


def _kind_by_colour(frames: list[Pixels], expected: Kind) -> Kind:
    """A single colour frame from a scanner may be its fundus photograph: the quality model has the last word."""
    first = frames[0]
    # A colour frame with no light in it is a failed photograph, not a greyscale one.
    grey = is_grey(first) and not (expected is Kind.PHOTOGRAPH and first.ndim == 3 and is_blank(first))
    if grey == (expected is Kind.OCT):
        return expected
    if is_page(first):
        raise Refusal(triage.REPORT, Bearing.COMPANION)
    if grey:
        raise triage.ScanCompanion(triage.GREY)
    if len(frames) > 1:
        raise Refusal("false-colour B-scans; export them in greyscale", Bearing.LOST)
    return Kind.PHOTOGRAPH


def _grey(frame: Pixels) -> Pixels:
    return frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _content_digest(instance: Instance, frames: list[Pixels]) -> str:
    content = hashlib.sha256(repr(Frame(instance, 0).numbers("PixelMeasuresSequence", "PixelSpacing", 2)).encode())
    for frame in frames:
        content.update(np.ascontiguousarray(frame).data)
    return content.hexdigest()
