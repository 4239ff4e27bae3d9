#!/usr/bin/env python3
"""Fetch MiniLM as a repository, with the sentence vectors that native ONNX Runtime gives: sentences.py OUT"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

TEXTS = ["A cat sleeps.", "", "Ein Kätzchen schläft auf dem Sofa 🐈", "A dog barks.", "Far too many words. " * 150]

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    (out / "onnx").mkdir(parents=True, exist_ok=True)
    for name in "config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), out / name)
    tokenizer, session = (
        Tokenizer.from_file(str(out / "tokenizer.json")),
        onnxruntime.InferenceSession(out / "onnx/model.onnx"),
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(512)
    vectors = []
    for text in TEXTS:
        ids = np.array([tokenizer.encode(text).ids])
        states = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})[
            0
        ][0]
        vectors.append((states.mean(0) / np.linalg.norm(states.mean(0))).tolist())
    (out / "expected.json").write_text(json.dumps({"texts": TEXTS, "vectors": vectors}))
