"""The studies that are timed: real pixels from the labelled folder of public images, wrapped as DICOM."""

from functools import cached_property

import numpy as np

from amdnode.dataset.tables import read_corpus
from amdnode.domain.arrays import resize
from amdnode.support.pictures import read_picture
from testkit import factory

_BONN_MM = (4.29, 496 * 0.003872, 512 * 0.011182)  # across the B-scans, deep, wide


class Studies:
    def __init__(self, data):
        self._corpus = read_corpus(data)

    def photographs(self, dataset, count):
        rows = [row for row in self._corpus.photos if row.dataset == dataset and row.image.exists()][:count]
        study = factory.study()
        pixels = [read_picture(row.image, colour=True) for row in rows]
        return [
            factory.as_jpeg(factory.photograph(row.eye, one, **study)) for row, one in zip(rows, pixels, strict=True)
        ]

    @cached_property
    def bonn(self):
        rows = sorted((row for row in self._corpus.scans if row.dataset == "bonn"), key=lambda row: row.frame)
        return np.stack([read_picture(row.image, colour=False) for row in rows])

    def volume(self, bscans, rows=496):
        """The bonn volume, sampled as another scan pattern would."""
        chosen = np.linspace(0, len(self.bonn) - 1, bscans).round().astype(int)
        frames = np.stack([resize(frame, rows, 512) for frame in self.bonn[chosen]])
        return [factory.scan(frames, np.divide(_BONN_MM, (bscans - 1, rows, 512)).round(6).tolist())]

    def lines(self, count):
        rows = [row for row in self._corpus.scans if row.dataset == "kermany" and row.image.exists()][:count]
        return [factory.scan(read_picture(row.image, colour=False)[None], None) for row in rows]

    def cube(self):
        return self.volume(128, 1024)
