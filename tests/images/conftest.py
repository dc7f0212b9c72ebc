import pytest
from PIL import Image

from fastio import collate
from fastio._batching.images import decoder, masks
from perf.photos import photographs


@pytest.fixture(params=["auto", "pillow"])
def route(request, monkeypatch):
    """Each decoder in turn. A recipe keeps the one that it was made with."""
    monkeypatch.setenv("FASTIO_JPEG", request.param)
    monkeypatch.setattr(collate, "_collations", {})
    return request.param


@pytest.fixture
def left_to_pillow(monkeypatch):
    """The images and masks that the core has not decoded itself."""
    seen, decoded = [], decoder.decoded
    for module in (decoder, masks):
        monkeypatch.setattr(module, "decoded", lambda d, *how: seen.append(d) or decoded(d, *how))
    return seen


@pytest.fixture(scope="session")
def photos():
    """Real photographs, at half their size."""
    if not photographs():
        pytest.skip("scikit-image, which has the photographs, is not installed")
    return [Image.open(path).convert("RGB").reduce(2) for path in photographs()]
