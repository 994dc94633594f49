from tests.engine.compare.sources.conftest import llama_cpp, llama_server, tiny_gguf  # noqa: F401
from tests.engine.compare.sources.mock_vllm import Vllm
from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_a_server_meets_its_model_and_an_adapter_its_base(cli, tiny_model, other_model, llama_server):  # noqa: F811
    with Vllm(base=tiny_model, tuned=other_model) as vllm:
        servers = {"http://localhost:8080": llama_server, "http://localhost:8000": vllm.address}
        outcomes = follow("servers.md", cli, {SMOLLM2: tiny_model} | servers)
    assert statuses(outcomes) == [0, 0]
    assert ("Lower bound only" in outcomes[0].out, set(vllm.scored)) == (True, {"base", "tuned"})
