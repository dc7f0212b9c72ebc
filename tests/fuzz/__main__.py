"""python -m tests.fuzz TARGET [libFuzzer's options]: fuzz one parser with atheris.

`make fuzz` runs it on a build of the extension that reports coverage too. With a file as its
argument, it runs just that input.
"""

import functools
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fastio"], enable_loader_override=False):
    import fastio.formats
    from tests.fuzz.targets import ENVIRONMENT, TARGETS

    for format in fastio.formats.NAMES:
        fastio.formats.load(format)

name, *options = sys.argv[1:]
target, make_seeds = TARGETS[name]
folder = Path(tempfile.mkdtemp(prefix="work-", dir="."))
os.environ.update(ENVIRONMENT, FASTIO_CACHE_DIR=str(folder / "cache"))
if all(option.startswith("-") for option in options):
    corpus = Path("corpus", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make_seeds(folder)):
        (corpus / f"seed-{number}").write_bytes(seed)
    options.append(str(corpus))
atheris.Setup([sys.argv[0], *options], functools.partial(target, folder))
atheris.Fuzz()
