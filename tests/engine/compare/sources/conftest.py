from pathlib import Path

import pytest

from engine.compare.sources.llama_programs import BUILD_VARIABLE
from engine.core.redaction import API_KEY_VARIABLE
from tests import builders
from tests.support import LLAMA_KEY, llama_program, llama_server_for


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder of llama.cpp's programs."""
    program = llama_program("llama-server")
    if program is None:
        pytest.skip(f"llama.cpp is neither on the PATH nor in {BUILD_VARIABLE}")
    return Path(program).parent


@pytest.fixture(scope="session")
def tiny_gguf(tiny_model, tmp_path_factory):
    return builders.write_gguf(tiny_model, tmp_path_factory.mktemp("gguf") / "tiny - f32.gguf")


@pytest.fixture
def llama_server(llama_cpp, tiny_gguf, monkeypatch):
    """The address of a real llama-server that serves the tiny model."""
    monkeypatch.setenv(API_KEY_VARIABLE, LLAMA_KEY)
    with llama_server_for("-m", tiny_gguf, "-c", 256, "-t", 1, "-ctk", "f32", "-ctv", "f32", "-fa", "off") as address:
        yield address
