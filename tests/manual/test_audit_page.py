import re

from tests.engine.audit.downloads import COMMIT, WEIGHTS, downloading, sha256
from tests.engine.audit.listing_hub import serving_hub
from tests.manual.pages import blocks, follow, statuses
from tests.support import SMOLLM2


def test_checking_and_sealing_a_download(cli, tmp_path, tiny_model, monkeypatch):
    [digest] = re.findall(r"\b[0-9a-f]{64}\b", "".join(blocks("audit.md", "sh")))
    download = downloading({SMOLLM2: tiny_model}, tmp_path / "hub", monkeypatch)
    with serving_hub(monkeypatch) as hub:
        hub.repo = SMOLLM2
        hub.publish(tiny_model, COMMIT)
        outcomes = follow(
            "audit.md", cli, {digest: sha256(tiny_model / WEIGHTS), "my-copy": tiny_model}, {"hf": download}
        )
    assert statuses(outcomes) == [0] * 7
    [shown] = blocks("audit.md", "text")
    assert re.sub(r"all \d+", "all 8", outcomes[1].out).startswith(shown.strip())
    assert f"{SMOLLM2}@{COMMIT}" in (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert f"Your digest is that of {WEIGHTS}" in outcomes[3].out
