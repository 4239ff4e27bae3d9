#!/usr/bin/env python3
"""Write images and steps, with what Pillow and OpenCV make of them: images.py OUT"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

random = np.random.default_rng(0)
cases: list[dict[str, Any]] = []
PILLOW = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "area": 4}
OPENCV = {"nearest": 0, "bilinear": 1, "bicubic": 2, "area": 3, "lanczos": 4}


def noise(*shape: int) -> np.ndarray:
    return random.integers(0, 256, shape, np.uint8)


def smooth(height: int, width: int) -> np.ndarray:
    """OpenCV's warps place samples to a 32nd of a pixel, and decoders of JPEG differ a little. Noise would show both."""
    return cv2.resize(noise(3, 3, 3) // 2 + 64, (width, height))


def saved(image: Image.Image, name: str, **options: Any) -> Image.Image:
    image.save(Path(sys.argv[1]) / name, **options)
    return Image.open(Path(sys.argv[1]) / name)


def add(name: str, source: Any, steps: list[dict], result: Any) -> None:
    result = np.atleast_3d(np.asarray(result))
    cases.append(
        {"name": name, "source": source, "steps": steps, "shape": [1, *result.shape], "levels": result.ravel().tolist()}
    )


def raw(data: np.ndarray, format: str, height: int = 0) -> dict:
    return {"data": data.ravel().tolist(), "width": data.shape[1], "height": height or data.shape[0], "format": format}


def resizes() -> None:
    for (height, width), size in [
        ((53, 71), (23, 17)),
        ((7, 5), (19, 33)),
        ((31, 9), (14, 10)),
        ((1, 1), (3, 2)),
        ((9, 8), (1, 1)),
    ]:
        pixels, step = noise(height, width, 3), {"op": "resize", "width": size[0], "height": size[1]}
        for filter, resample in PILLOW.items():
            name, steps = f"{width}x{height} to {size}, {filter}", [step | {"filter": filter}]
            add(f"Pillow {name}", raw(pixels, "rgb"), steps, Image.fromarray(pixels).resize(size, resample))
            add(
                f"OpenCV {name}",
                raw(pixels, "rgb"),
                [steps[0] | {"convention": "opencv"}],
                cv2.resize(pixels, size, interpolation=OPENCV[filter]),
            )


def sources() -> None:
    resize, size = {"op": "resize", "width": 11, "height": 7}, (11, 7)
    grey, clear = (
        saved(Image.fromarray(noise(19, 23)), "grey.png"),
        saved(Image.fromarray(noise(19, 23, 4)), "clear.png"),
    )
    add("a grey file", "grey.png", [resize], grey.convert("RGB").resize(size, 2))
    add("grey bytes", raw(np.asarray(grey), "grey"), [{"op": "colour", "to": "grey"}, resize], grey.resize(size, 2))
    add("alpha dropped", "clear.png", [resize], clear.convert("RGB").resize(size, 2))
    add("alpha kept", "clear.png", [{"op": "colour", "to": "rgba"}, resize], clear.resize(size, 2))
    backed = Image.alpha_composite(Image.new("RGBA", clear.size, (9, 99, 199)), clear)
    add("alpha blended", "clear.png", [{"op": "colour", "background": [9, 99, 199]}], backed.convert("RGB"))
    add("a palette", "palette.png", [], saved(Image.fromarray(noise(9, 9, 3)).quantize(), "palette.png").convert("RGB"))
    for orientation in 3, 5, 6, 8:
        exif = Image.Exif()
        exif[0x112] = orientation
        turned = saved(
            Image.fromarray(smooth(24, 40)), f"turned-{orientation}.jpg", exif=exif, quality=95, subsampling=0
        )
        add(
            f"a JPEG of orientation {orientation}",
            f"turned-{orientation}.jpg",
            [resize],
            ImageOps.exif_transpose(turned).resize(size, 2),
        )
    planes = noise(18, 14)
    for format, code in ("nv12", cv2.COLOR_YUV2RGB_NV12), ("i420", cv2.COLOR_YUV2RGB_I420):
        add(format, raw(planes, format, 12), [], cv2.cvtColor(planes, code))
    Image.new("1", (16400, 8300)).save(Path(sys.argv[1]) / "huge.png")


def others() -> None:
    pixels, soft = noise(21, 30, 3), smooth(41, 50)
    source, image = raw(pixels[..., ::-1], "bgr"), Image.fromarray(pixels)
    add("crop", source, [{"op": "crop", "x": -2, "y": 9, "width": 13, "height": 15}], image.crop((-2, 9, 11, 24)))
    boxed = ImageOps.expand(image.resize((20, 14), 2), (0, 3), (114, 114, 114))
    add("letterbox", source, [{"op": "letterbox", "width": 20, "height": 20}], boxed)
    add(
        "flips",
        source,
        [{"op": "flip"}, {"op": "flip", "direction": "vertical"}, {"op": "colour", "to": "bgr"}],
        pixels[::-1, ::-1, ::-1],
    )
    add("a quarter turn", source, [{"op": "rotate", "degrees": -90}], image.rotate(-90, expand=True))
    add("grey", source, [{"op": "colour", "to": "grey"}], image.convert("L"))
    add(
        "blur",
        source,
        [{"op": "blur", "sigma": 1.7}],
        cv2.GaussianBlur(pixels.astype(np.float32), (11, 11), 1.7).round(),
    )
    add("threshold", source, [{"op": "threshold", "level": 99}], cv2.threshold(pixels, 99, 255, cv2.THRESH_BINARY)[1])
    middle = {"op": "crop", "width": 20, "height": 21}
    turned = cv2.warpAffine(soft, cv2.getRotationMatrix2D((24.5, 20), 25, 1), (50, 41))
    add("a turn", raw(soft, "rgb"), [{"op": "rotate", "degrees": 25}, middle], turned[10:31, 15:35])
    matrix = np.array([[1.3, 0.1, -9], [-0.1, 1.2, -4], [0.002, 0.001, 1]])
    warp = {"op": "warp", "matrix": matrix.ravel().tolist(), "width": 30, "height": 25}
    add("perspective", raw(soft, "rgb"), [warp], cv2.warpPerspective(soft, matrix, (30, 25)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    resizes()
    sources()
    others()
    (Path(sys.argv[1]) / "images.json").write_text(json.dumps(cases))
