"""The README's chart: fastio beside what people use today, from a run's results.json."""

from __future__ import annotations

import json
from pathlib import Path

from perf.report import number

# Each panel's title, the start of its section's name, and its rows with their labels.
_PANELS = [
    (
        "Padded batches of tokens",
        "tokens: shuffled",
        {"fastio Loader": "fastio", "NumPy": "np.memmap", "Arrow IPC": "pyarrow", "LMDB": "LMDB"},
    ),
    (
        "Parquet, once it is cached",
        "tokens in Parquet",
        {"fastio": "fastio", "datasets, as NumPy, and padding": "datasets"},
    ),
    (
        "Windows of 2,048 from train.bin",
        "16 windows",
        {"fastio Loader": "fastio", "nanoGPT's way": "nanoGPT"},
    ),
    (
        "JPEGs, randomly cropped to 224",
        "JPEGs, randomly cropped to 224 and flipped: two",
        {
            "fastio Loader": "fastio",
            "DataLoader with OpenCV, not antialiased": "OpenCV",
            "DataLoader with Pillow": "Pillow",
        },
    ),
    (
        "Hugging Face's save_to_disk",
        "tokens as Hugging Face",
        {
            "fastio": "fastio",
            "datasets, as NumPy, and padding": "datasets",
            "Lance, converted": "Lance",
            "LitData, converted, in its own order": "LitData",
        },
    ),
    (
        "Tokens from S3, the first epoch",
        "tokens from S3 over",
        {
            "fastio": "fastio",
            "LitData": "LitData",
            "Mosaic streaming": "Mosaic",
            "WebDataset": "WebDataset",
        },
    ),
    (
        "Text to saved tokens, in MB",
        "Parquet text to saved",
        {
            "ds.save, 2 jobs, with imports": "fastio",
            "datasets' load_dataset and map, 2 processes, with imports": "datasets",
        },
    ),
    (
        "Two views, with colour jitter",
        "two random views",
        {"fastio Loader": "fastio", "DataLoader with Pillow": "Pillow"},
    ),
    (
        "FLAC to Whisper's features, a core",
        "10 s utterances of FLAC to Whisper",
        {"fastio Loader": "fastio", "Whisper's extractor": "transformers"},
    ),
]


def write_chart(results: Path, path: Path) -> None:
    from matplotlib.figure import Figure

    sections = json.loads(results.read_text())["sections"]
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(
        "Records a second, on two cores", x=0.005, ha="left", fontsize=11, weight="bold"
    )
    for panel, (title, start, labels) in zip(figure.subplots(3, 3).flat, _PANELS, strict=True):
        rows = next((one["rows"] for one in sections if one["name"].startswith(start)), [])
        rates = sorted(
            ((row["median"], labels[row["name"]]) for row in rows if row["name"] in labels),
            reverse=True,
        )
        colours = ["#d9541e" if name == "fastio" else "#9aa5b1" for _, name in rates]
        bars = panel.barh([name for _, name in rates], [rate for rate, _ in rates], color=colours)
        panel.bar_label(bars, [number(rate) for rate, _ in rates], padding=4, fontsize=9)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set(xticks=[], ylim=(3.6, -0.6))
        panel.tick_params(length=0, labelsize=9)
        panel.margins(x=0.25)
        panel.spines[:].set_visible(False)
    figure.savefig(path, dpi=110)
