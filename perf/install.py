"""Installs the peers that are missing. It imports none of the suites, which need them."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

for line in Path(__file__).with_name("requirements.txt").read_text().splitlines():
    words = line.partition("#")[0].split()
    if words and not list(importlib.metadata.distributions(name=words[0].partition("==")[0])):
        print(f"Installing {line}", file=sys.stderr)
        if subprocess.run([sys.executable, "-m", "pip", "install", "-q", *words]).returncode:
            print(f"{line} won't install on this machine", file=sys.stderr)
