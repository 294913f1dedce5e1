"""Analyses a study's images a few at a time, and passes over those that were analysed before."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from amdnode.domain.arrays import Pixels, Point
from amdnode.domain.cameras import Exposure
from amdnode.domain.evidence import Analysis, Maps, Reading
from amdnode.domain.images import Bearing, Laterality, OctScan, Photograph, Refusal
from amdnode.domain.revision import Order
from amdnode.domain.visits import history_of
from amdnode.fundus.analysis import analyse_photograph
from amdnode.fundus.detection import Detection
from amdnode.fundus.detection import detect as detect_photograph
from amdnode.fundus.dirt import Dirt, find_dirt
from amdnode.grading.protocol import Protocol
from amdnode.ingest.faults import is_machine_fault
from amdnode.ingest.geometry import Layout
from amdnode.ingest.header import Instance
from amdnode.ingest.study import StudyReader
from amdnode.nets.engine import Models
from amdnode.pipeline.shelf import Shelf
from amdnode.report import pictures
from amdnode.report.outcome import ImageOutcome
from amdnode.report.page.stored import to_thumbnail
from amdnode.report.parts import Failures
from amdnode.report.seg import Planes, pack

type OnAnalysis = Callable[[Layout, Analysis], None]
type Detect = Callable[[Layout, Photograph], Detection]
_AT_A_TIME = 30  # images among which dirt is looked for; each takes a few megabytes until then
_FAILED = "the analysis failed on this image; it needs a person's reading"
_MACHINE_FAILED = "the node ran out of memory or another resource on this image, which may be sound; analyse it again"


@dataclass(frozen=True)
class ImageEvidence:
    """All that grading and the report need of one image, but for its pictures. It is small."""

    layout: Layout
    reading: Reading
    planes: Planes | None
    key_bscan: int | None = None
    thumbnail: str | None = None  # see `EyeRecord.bscan`


@dataclass(frozen=True)
class _KeptImage:
    """One image on the shelf."""

    layout: Layout
    contents: dict[str, str]  # see StudyReader
    detection: Detection | None = None  # of a photograph
    found: ImageEvidence | None = None  # None until a photograph is finished, or if a part of it failed
    dirt: tuple[int, ...] = ()  # the candidates that `found` leaves out
    earlier_fovea_mm: Point | None = None  # that a scan was given
    pictures: dict[str, Pixels] = field(default_factory=dict)
    maps: Maps | None = None


@dataclass
class Images:
    """Photographs are finished last: each needs the others to find dirt."""

    study: StudyReader
    shelf: Shelf
    models: Models
    protocol: Protocol
    order: Order
    failures: Failures
    on_files: Callable[[list[Path]], None]
    on_analysis: OnAnalysis | None = None
    detect: Detect | None = None

    def read(self, groups: Sequence[list[Instance]]) -> tuple[list[ImageEvidence], tuple[Exposure, ...]]:
        """What the scans and then the photographs show, and what is to be remembered of the cameras."""
        scans: list[ImageEvidence] = []
        photographs: list[ImageEvidence] = []
        exposures: list[Exposure] = []
        for start in range(0, len(groups), _AT_A_TIME):
            batch = self._photographs(groups[start : start + _AT_A_TIME], scans)
            entries = list(filter(None, self.models.each(self._detected, batch)))
            dirt = self._dirt(entries)
            photographs += filter(None, self.models.each(partial(self._finish, dirt), self._announced(entries)))
            exposures += dirt.exposures
            del entries, dirt
        self.on_files([])
        return scans + photographs, tuple(exposures)

    def pictures_of(self, image: ImageOutcome) -> dict[str, Pixels]:
        """A scan's maps are drawn only now, since its localizer may have come after it."""
        if not (entry := self.shelf.get(image.sources)):
            return {}
        layout, key = entry.layout, image.key_bscan
        if not (entry.maps and layout.raster and layout.spacing_mm) or key is None:
            return entry.pictures
        width_mm = layout.spacing_mm[1] * image.sources[0].header.Columns
        return entry.pictures | pictures.of_maps(entry.maps, layout.raster, width_mm, key, self._localizer(layout))

    def _photographs(
        self, groups: Sequence[list[Instance]], scans: list[ImageEvidence]
    ) -> Iterator[_KeptImage | tuple[Layout, Photograph]]:
        """Scans are analysed on the way: each keeps every core busy by itself."""
        for group in groups:
            if entry := self._recalled(group):
                self.study.contents.update(entry.contents)
                if entry.detection:
                    yield entry
                elif entry.found:
                    scans.append(entry.found)
                continue
            for acquisition in self.study.read(group):
                if isinstance(acquisition.image, Photograph):
                    self.models.load("fundus")
                    yield acquisition.layout, acquisition.image
                else:
                    self.models.load("oct")
                    with self._declining_on_failure(acquisition.layout):
                        scans.append(self._scan(acquisition.image, acquisition.layout))

    def _recalled(self, group: list[Instance]) -> _KeptImage | None:
        """A scan is analysed again only if its fovea was not found, and the eye's last visit now places it."""
        self.on_files([instance.path for instance in group])
        entry: _KeptImage | None = self.shelf.get(group)
        if not entry or entry.detection:
            return entry
        if not entry.found:
            return None
        macula, side = entry.found.reading.macula, entry.found.reading.laterality
        assumed = macula and macula.fovea_method in ("centre", "earlier_visit")
        return None if assumed and entry.earlier_fovea_mm != self._earlier_fovea(side, entry.layout) else entry

    def _detected(self, photograph: _KeptImage | tuple[Layout, Photograph]) -> _KeptImage | None:
        if isinstance(photograph, _KeptImage):
            return photograph
        layout, image = photograph
        with self._declining_on_failure(layout):
            detection = self.detect(layout, image) if self.detect else detect_photograph(image, self.models)
            return _KeptImage(layout, self._contents(layout), detection)
        return None

    def _dirt(self, entries: list[_KeptImage]) -> Dirt:
        self.on_files([])
        with self.failures.isolating("the search for dirt"):
            detections = [(one.layout.instances[0].device, one.detection) for one in entries if one.detection]
            return find_dirt(detections, self.study.subject.study_uid, self.study.subject.patient, self.order.exposures)
        return Dirt()

    def _announced(self, entries: list[_KeptImage]) -> Iterator[_KeptImage]:
        for entry in entries:
            self.on_files([instance.path for instance in entry.layout.instances])
            yield entry

    def _finish(self, dirt: Dirt, entry: _KeptImage) -> ImageEvidence | None:
        detection, protocol = entry.detection, self.protocol
        assert detection
        numbers = tuple(number for number, one in enumerate(detection.candidates) if one in dirt.candidates)
        if entry.found and entry.dirt == numbers:
            return entry.found
        with self._declining_on_failure(entry.layout):
            own = {detection.candidates[number] for number in numbers}
            analysis = analyse_photograph(
                detection, own, self.models, protocol.disc_diameter_um, protocol.operating_point
            )
            draw = partial(pictures.of_photograph, detection.view, detection.field, analysis)
            return self._keep(replace(entry, dirt=numbers), analysis, draw)
        return None

    def _scan(self, scan: OctScan, layout: Layout) -> ImageEvidence:
        from amdnode.oct.analysis import analyse_scan  # photographs do not wait for SciPy to load

        earlier = self._earlier_fovea(scan.laterality, layout)
        analysis = analyse_scan(scan, self.models, self.protocol.disc_diameter_um, earlier)
        key = pictures.key_bscan(analysis)
        entry = _KeptImage(layout, self._contents(layout), earlier_fovea_mm=earlier)
        return self._keep(entry, analysis, partial(pictures.of_scan, scan, analysis, key), key)

    def _keep(
        self, entry: _KeptImage, analysis: Analysis, draw: Callable[[], dict[str, Pixels]], key_bscan: int | None = None
    ) -> ImageEvidence:
        if self.on_analysis:
            self.on_analysis(entry.layout, analysis)
        failures, planes, drawn = Failures(), None, {}
        if analysis.reading.findings and self.order.kinds:
            with failures.isolating("an overlay"):
                planes = pack(analysis)
        if self.order.kinds or (key_bscan is not None and analysis.reading.findings):
            with failures.isolating("an image's pictures"):
                drawn = draw()
        self.failures += failures
        small = to_thumbnail(drawn["bscan"]) if "bscan" in drawn and analysis.reading.findings else None
        found = ImageEvidence(entry.layout, analysis.reading, planes, key_bscan, small)
        entry = replace(entry, found=None if failures else found, pictures=drawn, maps=analysis.maps)
        if self.order.kept:
            self.shelf.put(entry.layout.instances, entry)
        elif drawn:
            self.shelf.put(entry.layout.instances, replace(entry, detection=None, found=None))
        return found

    def _contents(self, layout: Layout) -> dict[str, str]:
        return {instance.uid: self.study.contents[instance.uid] for instance in layout.instances}

    def _earlier_fovea(self, side: Laterality | None, layout: Layout) -> Point | None:
        """Where the same device last saw this eye's fovea, from the centre of a volume."""
        subject, own = self.study.subject, (side, "OCT volume", layout.instances[0].device)
        if not (side and layout.raster and subject.taken):
            return None
        visits = history_of(subject.identity, subject.study_uid, subject.taken, self.order.visits)
        latest_first = sorted(visits, key=lambda visit: visit.taken, reverse=True)
        places = (one.fovea_offset_mm for visit in latest_first for one in visit.records if one.subject == own)
        return next(filter(None, places), None)

    def _localizer(self, layout: Layout) -> pictures.Localizer | None:
        if not (layout.raster and layout.raster.axes and (referred := layout.localizer)):
            return None
        pixels = self.study.picture(referred[0])
        return None if pixels is None else pictures.Localizer(pixels, referred[1])

    @contextmanager
    def _declining_on_failure(self, layout: Layout) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.study.decline_by_pixels(layout.instances, refusal.reason)
        except Exception as error:  # noqa: BLE001 - one image must not cost the study its other results
            self.failures.add("an image's analysis", error)
            reason = _MACHINE_FAILED if is_machine_fault(error) else _FAILED
            self.study.decline(layout.instances, Refusal(reason, Bearing.LOST))
