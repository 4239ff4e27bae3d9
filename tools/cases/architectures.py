#!/usr/bin/env python3
"""Export small networks of many kinds, with seeded weights, through both of PyTorch's exporters: architectures.py OUT"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from case import Feeds, write_case
from models import export, noise
from torch import nn


class Picked(nn.Module):
    """Names a model's arguments, and takes some of its results."""

    def __init__(self, model: Any, arguments: list[str], results: list[str]) -> None:
        super().__init__()
        self.model, self.arguments, self.results = model, arguments, results

    def forward(self, *inputs: Any) -> Any:
        outputs = self.model(**dict(zip(self.arguments, inputs, strict=True)))
        return tuple(outputs[name] for name in self.results)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.lstm = nn.Embedding(50, 12), nn.LSTM(12, 10, 2, batch_first=True, bidirectional=True)
        self.gru, self.head = nn.GRU(20, 9, batch_first=True), nn.Linear(9, 5)

    def forward(self, ids: Any) -> Any:
        return self.head(self.gru(self.lstm(self.words(ids))[0])[0]).log_softmax(-1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [(3, 8), (8, 16), (16, 32), (32, 16), (24, 8)]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(4, b), nn.SiLU()) for a, b in widths
        )
        self.up = nn.ConvTranspose2d(32, 16, 2, 2)

    def forward(self, image: Any) -> Any:
        fine = self.blocks[0](image)
        middle = self.blocks[1](nn.functional.max_pool2d(fine, 2))
        coarse = self.blocks[2](nn.functional.avg_pool2d(middle, 2))
        middle = self.blocks[3](torch.cat([self.up(coarse), middle], 1))
        return self.blocks[4](torch.cat([nn.functional.interpolate(middle, scale_factor=2, mode="bilinear"), fine], 1))


def architectures() -> dict[str, tuple[Any, Feeds]]:
    ids, image = np.random.default_rng(0).integers(0, 50, (2, 11)), noise(1, 3, 64, 64)
    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    yolos = transformers.YolosForObjectDetection(transformers.YolosConfig(image_size=[96, 128], **small))
    t5 = transformers.T5ForConditionalGeneration(
        transformers.T5Config(
            vocab_size=50,
            d_model=32,
            d_kv=8,
            d_ff=48,
            num_layers=2,
            num_heads=4,
            use_cache=False,
            attn_implementation="eager",
        )
    )
    speech = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(conv_dim=[16] * 7, num_conv_pos_embeddings=16, **small)
    )
    swin = torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=10)
    shuffle = torchvision.models.shufflenet_v2_x0_5()
    torch.optim.swa_utils.update_bn([torch.from_numpy(noise(8, 3, 64, 64))], shuffle)
    return {
        "detector": (Picked(yolos, ["pixel_values"], ["logits", "pred_boxes"]), {"image": image}),
        "encoder-decoder": (
            Picked(t5, ["input_ids", "decoder_input_ids"], ["logits"]),
            {"source": ids, "target": ids[:, :5].copy()},
        ),
        "speech": (Picked(speech, ["input_values"], ["logits"]), {"samples": noise(1, 8000)}),
        "recurrent": (Recurrent(), {"ids": ids}),
        "u-net": (UNet(), {"image": noise(2, 3, 36, 44)}),
        "swin": (swin, {"image": image}),
        "shufflenet": (shuffle, {"image": image}),
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.manual_seed(0)
    for name, (module, feeds) in architectures().items():
        for exporter in "script", "dynamo":
            folder = Path(sys.argv[1]) / f"{name}-{exporter}"
            folder.mkdir(parents=True, exist_ok=True)
            export(module, feeds, folder / "model.onnx", dynamo=exporter == "dynamo")
            write_case(folder, feeds, 1e-4)
