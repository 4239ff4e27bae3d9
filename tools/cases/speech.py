#!/usr/bin/env python3
"""Write a noisy chirp, with the features that Whisper's and Wav2Vec2's own extractors take of it: speech.py OUT"""

import sys
from pathlib import Path

import numpy as np
from transformers import Wav2Vec2FeatureExtractor, WhisperFeatureExtractor

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out, seconds = Path(sys.argv[1]), np.arange(50_001) / 16_000
    out.mkdir(parents=True, exist_ok=True)
    wave = (
        0.4 * np.sin(2 * np.pi * (100 + 900 * seconds) * seconds)
        + np.random.default_rng(0).normal(0, 0.003, seconds.shape)
    ).astype("f4")
    wave.tofile(out / "wave.bin")
    for name, extractor in ("whisper", WhisperFeatureExtractor()), ("wav2vec2", Wav2Vec2FeatureExtractor()):
        extractor.to_json_file(out / f"{name}.json")
        np.asarray(next(iter(extractor(wave, sampling_rate=16_000).values())), "f4").tofile(out / f"{name}.bin")
