import pytest

from fastio import collate
from fastio._batching.images import rule as image_rule


@pytest.fixture(params=["auto", "pillow"])
def route(request, monkeypatch):
    """Each decoder in turn. A recipe keeps the one that it was made with."""
    monkeypatch.setenv("FASTIO_JPEG", request.param)
    monkeypatch.setattr(collate, "_collations", {})
    return request.param


@pytest.fixture
def left_to_pillow(monkeypatch):
    """The images that the core has not decoded itself."""
    seen, decoded = [], image_rule.decoded
    monkeypatch.setattr(image_rule, "decoded", lambda data: seen.append(data) or decoded(data))
    return seen
