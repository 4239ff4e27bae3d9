"""What the scripts that set engines side by side share: their options, and the end of their tables."""

import argparse
import json
from pathlib import Path


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", action="append", required=True, metavar="NAME=MODULE.mjs")
    parser.add_argument("--backend", choices=["wasm", "webgpu"], default="wasm")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--json", type=Path, help="also write every report here")


def modules(options: argparse.Namespace) -> dict[str, Path]:
    return {name: Path(path).resolve() for name, path in (engine.split("=", 1) for engine in options.engine)}


def conclude(reports: dict[str, dict], options: argparse.Namespace) -> int:
    """Gives the exit status, which is 0 if the first engine was right in every row."""
    print("adapter:", *{report.get("adapter") for row in reports.values() for report in row.values()} - {None})
    if options.json:
        options.json.write_text(json.dumps(reports, indent=1))
    return int(not all(next(iter(row.values())).get("correct") for row in reports.values()))
