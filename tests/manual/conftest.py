import shutil

import pytest

import resources
from engine.prior import embedding


@pytest.fixture(autouse=True)
def examples(tmp_path):
    """The examples, where a clone has them."""
    shutil.copytree(resources.EXAMPLES, tmp_path / "resources" / "examples")


@pytest.fixture
def small_encoder(tiny_encoder, monkeypatch):
    monkeypatch.setattr(embedding, "DEFAULT_ENCODER", str(tiny_encoder))
