"""python -m tests.fuzz TARGET[,TARGET...] [libFuzzer's options]: fuzz parsers with atheris.

`make fuzz` runs it on a build of the extension that reports coverage too. With a file as its
argument, it runs just that input.
"""

import functools
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fastio"], enable_loader_override=False):
    import fastio._formats
    from tests.fuzz.targets import ENVIRONMENT, TARGETS

    for format in fastio._formats.NAMES:
        fastio._formats.load(format)


def fuzz(name, folder, options):
    target, make_seeds = TARGETS[name]
    os.environ.update(ENVIRONMENT, FASTIO_CACHE_DIR=str(folder / "cache"))
    if all(option.startswith("-") for option in options):
        corpus = Path("corpus", name)
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make_seeds(folder)):
            (corpus / f"seed-{number}").write_bytes(seed)
        options = [*options, f"-artifact_prefix={name}-", str(corpus)]
    gc.freeze()
    atheris.Setup([sys.argv[0], *options], functools.partial(target, folder))
    atheris.Fuzz()


# libFuzzer ends its process, and instrumenting takes long, so each target gets a fork.
failed = []
for name in sys.argv[1].split(","):
    print(f"Fuzzing {name}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="fastio-fuzz-"))
    if (pid := os.fork()) == 0:
        fuzz(name, folder, sys.argv[2:])
        sys.exit()
    if os.waitpid(pid, 0)[1]:
        failed.append(name)
    shutil.rmtree(folder)
sys.exit(f"Faults in {', '.join(failed)}" if failed else 0)
