#!/usr/bin/env python3
"""Decode greedily from a folder made by tools/cases/llm.py, on engines that offer onnxruntime-web's API.

Each engine and file gets a fresh browser. "first" is the prompt's first run and "prefill" a warm one.
"match" counts the leading tokens that equal native ONNX Runtime's. The first engine is the subject:
"×" is its decode speed over another engine's. Exits 1 if the subject fails or strays from the expected tokens.
"""

import argparse
import json
import sys
from pathlib import Path
from urllib.parse import urlencode

from browser import open_page
from engines import add_options, conclude, modules


def measure(module: Path, file: str, options: argparse.Namespace) -> dict:
    mounts = {"page": Path(__file__).parent, "engine": module.parent, "model": options.folder.resolve()}
    query = {"module": module.name, "file": file}
    query |= {name: getattr(options, name) for name in ("backend", "threads", "tokens", "rounds")}
    return open_page(mounts, f"/page/decode.html?{urlencode(query)}", options.timeout)


def describe(report: dict, subject: dict) -> str:
    if "error" in report:
        return f"FAILED {report['error'][:300]}"
    line = f"{report['load']:8.0f} {report['first']:9.0f} {report['prefill']:10.0f} {report['tokensPerSecond']:9.2f}"
    line += f" {report['matching']:3}/{len(report['tokens']):<3} {report['cacheLocation']:10}"
    if report is not subject and "error" not in subject:
        line += f" {subject['tokensPerSecond'] / report['tokensPerSecond']:6.2f}"
    return line + ("" if report["correct"] else "  WRONG")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--file", action="append", help="a file of FOLDER/onnx (default: all in expected.json)")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3, help="warm generations; 0 reports the cold one alone")
    add_options(parser)
    options = parser.parse_args()
    engines = modules(options)
    expected = json.loads((options.folder / "expected.json").read_text())["tokens"]
    files = options.file or list(expected)
    for file in files:
        if file not in expected:
            parser.error(f"--file must be one of: {' '.join(expected)}")
        if not 2 <= options.tokens <= len(expected[file]):
            parser.error(f"--tokens must be from 2 to {len(expected[file])}")

    print(
        f"{'file':16} {'engine':10} {'load ms':>8} {'first ms':>9} {'prefill ms':>10} {'tokens/s':>9} {'match':^7} {'cache':10} {'×':>6}"
    )
    reports: dict[str, dict] = {}
    for file in files:
        row = reports[file] = {}
        for name, module in engines.items():
            row[name] = measure(module, file, options)
            print(f"{file:16} {name:10} {describe(row[name], next(iter(row.values())))}", flush=True)
    return conclude(reports, options)


if __name__ == "__main__":
    sys.exit(main())
