"""The lesions that amdnode outlines, and the measurements that photographs and OCT share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from amdnode.domain.arrays import Mask, Point


@dataclass(frozen=True)
class Lesion:
    """A row of the table below, which the labelled folder, the recipes, the analysis and the reports all read."""

    name: str
    label: str
    snomed: str | None  # None where no code is confirmed: reports then use the private scheme
    rgb: tuple[int, int, int]
    scan_value: int | None = None  # in a labelled folder's masks of B-scans
    photo_value: int | None = None  # in its masks of photographs; the rest applies to photographs too
    sign: str | None = None  # the classifier output that must vouch for its outlines
    red: bool = False
    fine_share: float = 0.5  # of the finer of the two scales; large, soft lesions need the coarser one's wider view
    on_disc: bool = True  # whether it can lie on the optic disc


_DIABETIC: dict[str, Any] = {"sign": "retinopathy", "on_disc": False}
MICROANEURYSM = Lesion(
    "microaneurysm", "Microaneurysm", "25412000", (255, 255, 255), photo_value=1, red=True, fine_share=0.8, **_DIABETIC
)
HAEMORRHAGE = Lesion(
    "haemorrhage",
    "Retinal haemorrhage",
    "28998008",
    (40, 0, 255),
    photo_value=2,
    sign="retinopathy",
    red=True,
    fine_share=0.65,
)
EXUDATE = Lesion("exudate", "Hard exudate", None, (170, 255, 0), photo_value=3, **_DIABETIC)
COTTON_WOOL_SPOT = Lesion(
    "cotton_wool_spot", "Cotton-wool spot", None, (0, 140, 140), photo_value=4, fine_share=0.45, **_DIABETIC
)
DRUSEN = Lesion(
    "drusen",
    "Drusen",
    "247153005",
    (0, 200, 255),
    scan_value=4,
    photo_value=6,
    sign="amd",
    fine_share=0.4,
    on_disc=False,
)
DETACHMENT = Lesion("detachment", "Pigment epithelial detachment", None, (255, 255, 0), scan_value=3)
INTRARETINAL_FLUID = Lesion("intraretinal_fluid", "Intraretinal fluid", None, (255, 60, 0), scan_value=1)
SUBRETINAL_FLUID = Lesion("subretinal_fluid", "Subretinal fluid", None, (90, 30, 255), scan_value=2)
ATROPHY = Lesion("atrophy", "Geographic atrophy", None, (153, 0, 153), scan_value=7)
SUSPICIOUS = Lesion("suspicious", "Suspicious area, not classified", None, (110, 0, 130))
FLUIDS = (INTRARETINAL_FLUID, SUBRETINAL_FLUID)
LESIONS = (HAEMORRHAGE, MICROANEURYSM, EXUDATE, COTTON_WOOL_SPOT, DRUSEN, DETACHMENT, *FLUIDS, ATROPHY, SUSPICIOUS)
PHOTOGRAPH_LESIONS = tuple(lesion for lesion in LESIONS if lesion.photo_value)
DIABETIC = tuple(lesion for lesion in LESIONS if lesion.sign == "retinopathy")
MACULA_DD = 2  # the radius of the macula, in disc diameters
_SITE_RGB = ((255, 0, 255), (0, 255, 150), (255, 170, 220), (150, 190, 255), (0, 100, 0), (190, 255, 255))


def site_lesion(number: int, name: str, label: str) -> Lesion:
    """A kind that a site has added, from its place among those."""
    return Lesion(name, label, None, _SITE_RGB[number % len(_SITE_RGB)])


@dataclass(frozen=True)
class Spot:
    """One lesion: a row of the table that the rules read. Sizes may rest on an estimated scale."""

    lesion: Lesion
    diameter_um: float
    area_mm2: float | None = None
    fovea_dd: float | None = None  # to its nearest edge, in disc diameters
    quadrant: str | None = None
    centre: Point | None = None
    probability: float = 1.0  # the segmenter's, at its likeliest pixel


@dataclass(frozen=True)
class Zone:
    """One kind of lesion in the macula, or in one ETDRS ring."""

    name: str
    count: int
    largest_diameter_um: float
    area_mm2: float
    volume_mm3: float | None = None


@dataclass(frozen=True)
class Largest:
    """The bulkiest lesion of one kind in a scan."""

    diameter_um: float
    height_um: float
    section_mm2: float  # in the B-scan that cuts most of it
    volume_mm3: float | None


@dataclass(frozen=True)
class Finding:
    """All of one kind of lesion in one image. On OCT, millimetres need a believable spacing in the header."""

    lesion: Lesion
    count: int
    field_percent: float | None = None
    bscan_count: int | None = None
    area_mm2: float | None = None  # seen from the front; for a line scan, in that line
    volume_mm3: float | None = None
    zones: tuple[Zone, ...] = ()
    largest: Largest | None = None


def touching(mask: Mask, anchor: Mask, neighbours: Mask) -> Mask:
    """The connected lesions that reach the anchor, whole."""
    from scipy import ndimage  # it takes a while to load, and photographs need none of SciPy

    regions, count = ndimage.label(mask, neighbours)
    return mask & (np.bincount(regions[anchor], minlength=count + 1) > 0)[regions]
