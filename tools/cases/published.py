#!/usr/bin/env python3
"""Export repositories as Optimum publishes them, in the layout that transformers.js reads: published.py OUT"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from optimum.exporters.onnx import main_export
from transformers import AutoImageProcessor, AutoModelForCausalLM, AutoTokenizer

COMMON = ["config.json", "model.safetensors"]
TEXT = ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
REPOSITORIES = {
    "distilbert/distilgpt2": ("text-generation-with-past", TEXT),
    "openai/whisper-tiny": ("automatic-speech-recognition-with-past", [*TEXT, "preprocessor_config.json"]),
    "microsoft/resnet-50": ("image-classification", ["preprocessor_config.json"]),
}
PROMPT = "The best way to learn a new language is"


def export(name: str, task: str, files: list[str], out: Path) -> Path:
    source, *_ = [Path(hf_hub_download(name, file)).parent for file in COMMON + files]
    (out / "onnx").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        main_export(str(source), work, task=task, do_validation=False)
        for model in Path(work).glob("*.onnx"):
            shutil.move(model, out / "onnx" / model.name)
    for file in ["config.json", *files]:
        shutil.copyfile(source / file, out / file)
    return source


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, (task, files) in REPOSITORIES.items():
        folder = Path(sys.argv[1]) / name.split("/")[1]
        source = export(name, task, files, folder)
        if task.startswith("image"):  # transformers.js reads only the newer form of its settings.
            AutoImageProcessor.from_pretrained(source, use_fast=False).save_pretrained(folder)
        if task.startswith("text-generation"):
            ids = AutoTokenizer.from_pretrained(source)(PROMPT, return_tensors="pt").input_ids
            tokens = AutoModelForCausalLM.from_pretrained(source).generate(ids, max_new_tokens=24, do_sample=False)
            (folder / "expected.json").write_text(
                json.dumps({"prompt": PROMPT, "tokens": tokens[0, ids.shape[1] :].tolist()})
            )
