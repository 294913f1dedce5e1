"""Runs eyesegpy 1.0.2 on 496 by 512 B-scans, in its own environment. Usage: python peer_layers.py IN.npy OUT.npz"""

import importlib.resources  # noqa: F401 - eyesegpy uses it without importing it
import sys
import time

import numpy as np
from eyeseg.models.utils import load_model, preprocess

model, _ = load_model("2c41ukad", (512, 512, 1))
frames, layers, times = np.load(sys.argv[1]), [], []
for frame in [frames[0], *frames]:  # the first is a warm-up
    layers.append(model.predict(preprocess(frame, 512, "spectralis"), verbose=0)[0])
    times.append(time.perf_counter())
traced = np.stack(layers[1:])
np.savez(sys.argv[2], bm=traced[..., 0], rpe=traced[..., 1], seconds=np.diff(times))
