from __future__ import annotations

import argparse
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import tempfile
import traceback
from pathlib import Path

from perf import (
    arrays,
    audio,
    chart,
    classic,
    columns,
    combined,
    command,
    indexes,
    interfaces,
    jpegs,
    language,
    matrix,
    mixed,
    nodes,
    remote,
    report,
    saving,
    scale,
    slow_paths,
    tables,
    training,
    vision,
)
from perf.bench import Bench
from perf.harness import seconds_of

PARTS = {
    "Arrays and tokens": {
        "tokens": arrays.tokens,
        "images": arrays.images,
        "variants": arrays.variants,
        "lists": mixed.empty_lists,
        "concat": mixed.concat,
        "bucketing": arrays.bucketing,
        "writing": arrays.writing,
    },
    "Training": {"workers": training.workers, "waiting": training.waiting},
    "Language models": {
        "flat": language.flat_file,
        "rows": language.rows_of_tokens,
        "readiness": language.readiness,
    },
    "Arrow and Parquet": {
        "arrow": tables.arrow,
        "parquet": tables.parquet,
        "large-parquet": tables.large_parquet,
        "blocks": tables.block_quality,
    },
    "Tables and series": {"wide": columns.wide, "frames": columns.frames, "csv": columns.csv},
    "Combinations": {"combined": combined.views},
    "Images": {
        "jpegs": jpegs.jpegs,
        "views": vision.views,
        "masks": vision.masks,
        "tars": vision.tars,
        "folder": jpegs.many_files,
    },
    "Audio": {"utterances": audio.utterances, "crops": audio.crops, "whisper": audio.whisper},
    "Computing once": {
        "tokenizing": saving.tokenizing,
        "spreading": saving.spreading,
        "saving-memory": saving.memory,
    },
    "Object stores": {"s3": remote.s3},
    "Any size": {
        "index": indexes.index,
        "megatron": indexes.megatron,
        "nodes": nodes.shares,
        "shard-mixing": nodes.quality,
        "shards": nodes.speed,
    },
    "Every format": {"matrix": matrix.formats},
    "The classic interfaces": {
        "interfaces": interfaces.interfaces,
        "gzjson": classic.gzjson,
        "binaries": classic.binaries,
        "hdf5": classic.hdf5,
        "datasaver": classic.datasaver,
    },
    "The command": {"command": command.command, "import": command.starting},
    "A cold disk": {"cold": arrays.cold, "disk": slow_paths.disk},
    "Growth": {"linear": slow_paths.linear, "scale": scale.ten_million, "growth": scale.growth},
}
SUITES = {name: (part, suite) for part, suites in PARTS.items() for name, suite in suites.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m perf", description="Time fastio beside its peers.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="shrink the data, to try the code")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for the results")
    parser.add_argument("--data", type=Path, help="a folder on the disk to test; needs 15 GB")
    args = parser.parse_args()
    for name in set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {name!r}")

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each start would compile fastio again.
    args.out.mkdir(parents=True, exist_ok=True)
    print(", ".join(f"{name}: {value}" for name, value in report.machine().items()))
    with tempfile.TemporaryDirectory(dir=args.data or args.out) as root:
        os.environ["FASTIO_CACHE_DIR"] = str(Path(root, "cache").resolve())
        bench = Bench(Path(root).resolve(), args.rounds, args.scale)
        heading, failed = None, []
        for name in args.suites or SUITES:
            (part, suite), done = SUITES[name], len(bench.sections)
            if part != heading:
                print(f"\n# {(heading := part)}", flush=True)
            try:
                seconds = seconds_of(functools.partial(suite, bench))
            except Exception:  # A peer's crash must not cost the other suites their results.
                traceback.print_exc()
                failed.append(name)
                continue
            print(*map(report.table, bench.sections[done:]), sep="\n")
            print(f"\nThe suite {name} took {seconds:.0f} s.", flush=True)
            report.write_json(args.out / "results.json", bench.sections)
    if importlib.util.find_spec("matplotlib"):
        chart.write_chart(args.out / "results.json", args.out / "chart.png")
    missed = [t.name for section in bench.sections for t in section.targets if not t.met]
    print(f"\nTargets missed: {'; '.join(missed) or 'none'}. Results are in {args.out}.")
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
