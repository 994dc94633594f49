import re
from pathlib import Path

import huggingface_hub.constants

from tests.engine.audit.downloads import WEIGHTS, hub_cache, sha256
from tests.manual.pages import blocks, follow, statuses
from tests.support import SMOLLM2, Outcome

NEEDED = "config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json", "merges.txt"


def test_checking_sealing_and_diffing_a_download(cli, tmp_path, tiny_model, other_model, monkeypatch):
    def download(words):
        _, name, *options = words
        model = tiny_model if name == SMOLLM2 else other_model
        assert all(any(Path(file).match(pattern) for pattern in options[1::2]) for file in NEEDED)
        repository = hub_cache(tmp_path / "hub", model).parents[1]
        repository.rename(repository.with_name(f"models--{name.replace('/', '--')}"))
        return Outcome(0, "", "")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    [digest] = re.findall(r"\b[0-9a-f]{64}\b", "".join(blocks("audit.md", "sh")))
    outcomes = follow("audit.md", cli, {digest: sha256(tiny_model / WEIGHTS)}, {"hf": download})
    assert statuses(outcomes) == [0, 0, 0, 0, 0, 0, 1, 0]
    assert f"Your digest is that of {WEIGHTS}" in (tmp_path / "audit.html").read_text(encoding="utf-8")
