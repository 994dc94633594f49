import shutil

import pytest

from tests.builders import write_gguf
from tests.engine.audit.downloads import shard
from tests.engine.audit.listing_hub import serving_hub


@pytest.fixture
def model(tmp_path, tiny_model):
    """A copy of the tiny model, free to be damaged."""
    return shutil.copytree(tiny_model, tmp_path / "my modèle")


@pytest.fixture
def sharded(tmp_path, tiny_model):
    return shard(shutil.copytree(tiny_model, tmp_path / "sharded"))


@pytest.fixture(scope="session")
def _tiny_gguf(tmp_path_factory, tiny_model):
    return write_gguf(tiny_model, tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture
def tiny_gguf(tmp_path, _tiny_gguf):
    return shutil.copyfile(_tiny_gguf, tmp_path / "tiny.gguf")


@pytest.fixture
def listing_hub(monkeypatch):
    with serving_hub(monkeypatch) as hub:
        yield hub
