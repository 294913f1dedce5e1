"""Runs eyesegpy 1.0.2 on 496 by 512 B-scans, in its own environment. Usage: python peer_layers.py IN.npy OUT.npz"""

import importlib.resources  # noqa: F401 - eyesegpy uses it without importing it
import sys
import time

import numpy as np
from eyeseg.models.utils import load_model, preprocess

model, _ = load_model("2c41ukad", (512, 512, 1))
frames = np.load(sys.argv[1])
model.predict(preprocess(frames[0], 512, "spectralis"), verbose=0)
started = time.perf_counter()
layers = np.stack([model.predict(preprocess(frame, 512, "spectralis"), verbose=0)[0] for frame in frames])
np.savez(sys.argv[2], bm=layers[..., 0], rpe=layers[..., 1], seconds=time.perf_counter() - started)
