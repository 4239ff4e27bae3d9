#!/usr/bin/env python3
"""Check a file that `weft optimize` wrote: optimised.py CASE FILE.onnx

It must pass ONNX's checker and run in native ONNX Runtime. Prints, as JSON, its operators, its opset, its inputs' shapes
and the least cosine similarity of an output with the case's.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from case import read_case

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    case, file = map(Path, sys.argv[1:])
    onnx.checker.check_model(file, full_check=True)
    model, session = onnx.load(file), onnxruntime.InferenceSession(file)
    similarities = []
    for entry, actual in zip(
        json.loads((case / "case.json").read_text())["outputs"], session.run(None, read_case(case)[0]), strict=True
    ):
        expected = np.fromfile(case / entry["file"], entry["type"]).astype("f8")
        similarities.append(expected @ actual.ravel() / np.linalg.norm(expected) / np.linalg.norm(actual.astype("f8")))
    report = {"operators": [node.op_type for node in model.graph.node], "opset": model.opset_import[0].version}
    report |= {"shapes": [port.shape for port in session.get_inputs()], "constants": len(model.graph.initializer)}
    print(json.dumps(report | {"similarity": min(similarities)}))
