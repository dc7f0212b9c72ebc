"""The libsndfile and soxr of their Python packages, which the core calls without the GIL."""

from __future__ import annotations

import functools

from fastio import _core
from fastio._base.extras import imported, require

_PURPOSE = "decoding audio"
_ADVICE = "pip install --upgrade soundfile soxr"


@functools.cache
def addresses() -> list[int]:
    """Those of the functions that the core calls. Raises ImportError without both packages."""
    soundfile, soxr = require("soundfile", _PURPOSE), require("soxr", _PURPOSE)
    if "MP3" not in soundfile.available_formats():
        version = soundfile.__libsndfile_version__
        raise ImportError(f"{_PURPOSE} needs MP3, which libsndfile {version} lacks: {_ADVICE}")
    ctypes = imported("ctypes")

    def address_of(name: str) -> int:
        if name.startswith("sf_"):
            return int(soundfile._ffi.cast("uintptr_t", getattr(soundfile._snd, name)))
        # A symbol is also looked for in the libraries that the extension was linked with.
        return ctypes.cast(ctypes.CDLL(soxr.soxr_ext.__file__)[name], ctypes.c_void_p).value

    try:
        return [address_of(name) for name in _core.audio_function_names()]
    except AttributeError as error:
        raise ImportError(f"{_PURPOSE} can't reach its C libraries ({error}): {_ADVICE}") from None
