"""A run as tables and as JSON."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from fastio._core import instruction_set
from perf.harness import Row, Section

_PACKAGES = (
    "numpy", "torch", "h5py", "pyarrow", "datasets", "pylance", "bagz", "lmdb", "array_record",
    "granular", "pillow", "nvidia_dali_cuda120", "ffcv", "litdata", "mosaicml_streaming",
    "webdataset",
)  # fmt: skip


def machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    installed = {d.name.replace("-", "_"): d.version for d in metadata.distributions()}
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "instruction set": instruction_set(),
        "python": platform.python_version(),
        **{name: installed[name] for name in _PACKAGES if name in installed},
    }


def number(value: float | None) -> str:
    if value is None:
        return ""
    for size, suffix in ((1e6, " M"), (1e3, " k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def _cells(row: Row) -> list[str]:
    spread = f"{number(min(row.samples))} to {number(max(row.samples))}"
    return [
        row.name,
        f"{number(row.median)} {row.unit}",
        spread if len(row.samples) > 1 else "",
        *("" if size is None else f"{size:,.0f}" for size in (row.peak_mb, row.file_mb)),
        row.note,
    ]


def table(section: Section) -> str:
    heads = ["", "Median", "Range", "Peak MB", "File MB", "Best with"]
    rows = [heads, *map(_cells, section.rows.values())]
    if section.grid:
        heads = list(dict.fromkeys(head for cells in section.grid.values() for head in cells))
        rows = [["", *heads]]
        rows += ([name, *(line.get(h, "") for h in heads)] for name, line in section.grid.items())
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["| " + " | ".join(cells) + " |" for cells in zip(*padded, strict=True)]
    lines[1:1] = ["|" + "|".join("-" * (len(column[0]) + 2) for column in padded) + "|"]
    lines.append("")
    for target in section.targets:
        if section.grid and target.met and target.goal in (None, 1):
            continue
        verdict = ""
        if target.goal is not None:
            bound = "at most" if target.at_most else "at least"
            verdict = f" (target {bound} {target.goal:g}: {'met' if target.met else 'MISSED'})"
        lines.append(f"- {target.name}: {target.value:.2f}{verdict}")
    return "\n".join([f"\n## {section.name}\n", *lines, *(f"- {note}" for note in section.notes)])


def write_json(path: Path, sections: list[Section]) -> None:
    entries = [dataclasses.asdict(section) for section in sections]
    for entry, section in zip(entries, sections, strict=True):
        entry["rows"] = [{**vars(row), "median": row.median} for row in section.rows.values()]
        entry["targets"] = [{**vars(target), "met": bool(target.met)} for target in section.targets]
    path.write_text(json.dumps({"machine": machine(), "sections": entries}, indent=1) + "\n")
