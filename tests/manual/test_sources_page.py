import shutil

from tests.engine.compare.sources.conftest import llama_cpp, tiny_gguf  # noqa: F401
from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_a_gguf_file_meets_itself_and_a_capture(cli, tiny_model, tiny_gguf, llama_cpp):  # noqa: F811
    shutil.copy(tiny_gguf, "model.gguf")
    # The tiny model's heads are narrower than a block of q8_0.
    narrower_cache = {"llama.cpp:model.gguf -ctk q8_0": "llama.cpp:model.gguf -ctk bf16"}
    assert statuses(follow("sources.md", cli, {SMOLLM2: tiny_model} | narrower_cache)) == [0] * 5
