"""How hard the fault tests try. `make soak` sets FASTIO_SOAK for the long versions."""

import os

SOAK = bool(os.environ.get("FASTIO_SOAK"))


def effort(quick, long):
    return long if SOAK else quick


def tally(count, what):
    """Says how much was tried, for `pytest -s`, and refuses a test that tried nothing."""
    assert count > 0
    print(f"\ntried {count:,} {what}")
