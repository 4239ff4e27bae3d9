#!/usr/bin/env python3
"""Run the benchmarks of bench/features, each in a fresh browser, and print their figures."""

import argparse
import json
import sys
from pathlib import Path
from urllib.parse import urlencode

from browser import open_page

ROOT = Path(__file__).resolve().parents[2]
BOTH = [
    "image",
    "shrunk",
    "scaling",
    "generate",
    "replies",
    "memory:weft",
    "memory:ort",
    "transcribe:fp32",
    "transcribe:q8",
]
FEATURES = {
    "wasm": [*BOTH, "published", "rerank", "wgsl"],
    "webgpu": ["kernel", "matmul", "round-trip", "decoding", "halves", *BOTH],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="NAME[:VARIANT]")
    parser.add_argument("--mount", action="append", default=[], metavar="NAME=FOLDER")
    parser.add_argument("--backend", choices=list(FEATURES), default="wasm")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=600)
    parser.add_argument("--json", type=Path, help="also write every report here")
    options = parser.parse_args()
    mounts = {name: ROOT / name for name in ("bench", "dist", "tests")}
    mounts |= {name: Path(folder).resolve() for name, folder in (mount.split("=", 1) for mount in options.mount)}

    reports: dict[str, dict] = {}
    for feature in options.features or FEATURES[options.backend]:
        name, _, variant = feature.partition(":")
        query = urlencode({"name": name, "variant": variant, "backend": options.backend, "threads": options.threads})
        reports[feature] = open_page(mounts, f"/bench/harness/features.html?{query}", options.timeout)
        print(feature)
        for label, value in reports[feature].items():
            print(f"  {label:64} {value if isinstance(value, str) else format(value, '.4g')}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(reports, indent=1))
    return int(any("error" in report for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
