#!/usr/bin/env python3
"""Export two classifiers and a detector, with what their Python pipelines find in a photo: photo.py OUT

The photo is scikit-image's `astronaut`, which NASA took and which is in the public domain.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers
from architectures import Picked
from huggingface_hub import hf_hub_download
from models import export
from PIL import Image
from skimage import data

CLASSIFIERS = ["microsoft/resnet-50", "google/vit-base-patch16-224"]
DETECTOR = "facebook/detr-resnet-50"


def write(name: str, photo: Image.Image, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(name, "preprocessor_config.json"), folder / "preprocessor_config.json")
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    kind = (
        transformers.AutoModelForObjectDetection if name == DETECTOR else transformers.AutoModelForImageClassification
    )
    model, pixels = kind.from_pretrained(name).eval(), processor(photo, return_tensors="pt").pixel_values
    with torch.no_grad():
        outputs = model(pixels)
    if name == DETECTOR:
        (found,) = processor.post_process_object_detection(outputs, 0.7, [photo.size[::-1]])
        expected = {key: values[found["scores"].argsort(descending=True)].tolist() for key, values in found.items()}
    else:
        expected = {"labels": outputs.logits[0].topk(5).indices.tolist()}
    (folder / "expected.json").write_text(json.dumps(expected))
    results = ["logits", "pred_boxes"] if name == DETECTOR else ["logits"]
    export(Picked(model, ["pixel_values"], results), {"pixel_values": pixels.numpy()}, folder / "model.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out, photo = Path(sys.argv[1]), Image.fromarray(data.astronaut()[:, 20:451])
    for name in [*CLASSIFIERS, DETECTOR]:
        write(name, photo, out / name.split("/")[1])
    photo.save(out / "photo.png")
