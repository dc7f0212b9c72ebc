"""The binding to the C core: lifetimes, and the work that is done for each record.

Each module's stub is written as it is built (tools/declarations.py). The parsers that only some
formats need are imported by their own names, so that they load at first use.
"""

# ruff: noqa: F403, F405
try:
    from fastio._core.libfastio import *  # first, since it sets the core up
except ModuleNotFoundError as error:
    if error.name != "fastio._core.libfastio":
        raise
    raise ImportError(
        f"fastio was imported from {__path__[0]}, where its C extension is not built. "
        "Run Python outside the source folder, or build in place with: pip install -e ."
    ) from None

from fastio._core.catalogs import *
from fastio._core.files import *
from fastio._core.frames import *
from fastio._core.indices import *
from fastio._core.json_text import *
from fastio._core.layouts import *
from fastio._core.objects import *
from fastio._core.pickles import *
from fastio._core.requests import *
from fastio._core.rows import *
from fastio._core.segments import *
from fastio._core.tables import *
from fastio._core.tfrecord import *
from fastio._core.views import *
from fastio._core.writing import *
