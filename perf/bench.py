"""What one run shares: its scratch folder, its sizes and the data that it has written."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from pathlib import Path

from perf import stores
from perf.harness import Section
from perf.workloads import Workload, sync, warm


@dataclass
class Bench:
    root: Path
    rounds: int
    scale: float  # of every record count; below 1 only to try the code out
    sections: list[Section] = field(default_factory=list)

    def section(self, name: str, is_long: bool = False) -> Section:
        """One whose turns take seconds has at most three rounds."""
        self.sections.append(Section(name, min(self.rounds, 3) if is_long else self.rounds))
        return self.sections[-1]

    def count(self, full: int) -> int:
        return max(int(full * self.scale), min(full, 64))

    def workload(self, name: str, times: int = 1) -> Workload:
        return Workload(name, self.count({"tokens": 400_000, "images": 40_000}[name] * times))

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def stored(self, work: Workload, store: str) -> Path:
        """The folder that holds the workload in this store: written on first use, and cached."""
        name = f"{work.name}-{work.count}-{store}"
        if not (self.root / name).exists():
            if store == "Arrow IPC":
                stores.write_arrow(self.folder(name), work.records(), work, chunk=work.count)
            else:
                stores.STORES[store].write(self.folder(name), work.records(), work)
            sync(self.root / name)
        warm(self.root / name)
        return self.root / name


def can_import(module: str, section: Section) -> bool:
    try:
        importlib.import_module(module)
    except ImportError as error:
        section.notes.append(f"{module} is not installed here, so it was not measured: {error}")
        return False
    return True
