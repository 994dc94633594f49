import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.engine.audit.downloads import COMMIT, WEIGHTS, audit, failures, hub_cache, said, sha256, small_gguf
from tests.engine.audit.listing_hub import REPO, TOKEN
from tests.mock_hub import serving
from tests.support import flip_byte

NEWER = "e" * 40
ONLINE = "--online", "--repo", REPO
either_server = pytest.mark.parametrize("lists", [True, False], ids=["the Hub", "a mirror that cannot list"])


@either_server
def test_a_folder_with_no_digests_is_verified_and_a_flipped_byte_is_found(cli, listing_hub, sharded, lists):
    listing_hub.publish(sharded, COMMIT)
    listing_hub.lists = lists
    audit(cli, sharded, verdict="unverified")
    assert listing_hub.requests == []
    output = audit(cli, sharded, *ONLINE, verdict="verified")
    assert (output["repository"], output["commit"], output["warnings"]) == (REPO, COMMIT, [])
    assert said(output, "ok").keys() >= {path.name for path in sharded.iterdir()}
    assert sum("/main/" in path for _, path in listing_hub.requests) == (0 if lists else 1)
    printed = cli("audit", sharded, *ONLINE).out
    assert f"listing of {REPO}@{COMMIT[:7]}" in printed
    assert ("Whether any file is missing is not known" in printed) != lists
    flip_byte(damaged := sharded / "model-00003-of-00003.safetensors", -1)
    assert list(failures(cli, sharded, *ONLINE)) == [damaged.name]


@either_server
def test_a_revision_is_a_branch_a_tag_a_commit_or_a_link(cli, listing_hub, model, lists):
    listing_hub.publish(model, COMMIT, "v1")
    listing_hub.refs["refs/pr/2"], listing_hub.lists = COMMIT, lists
    flip_byte(model / WEIGHTS, -1)
    listing_hub.publish(model, NEWER)
    flip_byte(model / WEIGHTS, -1)
    assert "name the revision" in failures(cli, model, *ONLINE)[WEIGHTS]
    for name in (f"{REPO}@v1", f"{REPO}@{COMMIT}", f"{REPO}@refs/pr/2", f"https://huggingface.co/{REPO}/tree/v1"):
        assert audit(cli, model, "--online", "--repo", name, verdict="verified")["commit"] == COMMIT
    assert "no revision called v9" in cli.refusal("audit", model, "--online", "--repo", f"{REPO}@v9")


def test_a_download_is_checked_at_the_commit_that_it_records(cli, listing_hub, model, other_model, tmp_path):
    listing_hub.publish(model, COMMIT)
    listing_hub.publish(other_model, NEWER)
    snapshot = hub_cache(tmp_path / "hub", model, with_links=False)
    for path in (snapshot, snapshot.parents[1], snapshot / WEIGHTS):
        audit(cli, path, verdict="unverified")
        assert audit(cli, path, "--online", verdict="verified")["commit"] == COMMIT
    (records := model / ".cache/huggingface/download").mkdir(parents=True)
    (records / f"{WEIGHTS}.metadata").write_text(f"{COMMIT}\n{sha256(model / WEIGHTS)}\n1.0\n")
    assert audit(cli, model, *ONLINE, verdict="verified")["commit"] == COMMIT


def test_the_listing_settles_whether_a_cache_lacks_files(cli, listing_hub, model, tmp_path):
    listing_hub.publish(model, COMMIT)
    snapshot = hub_cache(tmp_path / "hub", model)
    assert "(--online)" in said(audit(cli, snapshot, verdict="verified"), "not_checked")["tiny"]
    assert list(said(audit(cli, snapshot, "--online", verdict="verified"), "not_checked")) == ["safety"]


def test_files_that_were_left_out_or_added_are_named(cli, listing_hub, model):
    (notes := model / "README.md").write_text("A card")
    listing_hub.publish(model, COMMIT)
    notes.unlink()
    assert "1 more file" in said(audit(cli, model, *ONLINE, verdict="verified"), "not_checked")[model.name]
    small_gguf(model / "extra.gguf")
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    assert "does not list it" in said(audit(cli, model, *ONLINE, verdict="unverified"), "warning")["extra.gguf"]
    (model / "config.json").unlink()
    (model / "SHA256SUMS").unlink()
    assert "cannot be loaded" in said(audit(cli, model, *ONLINE, verdict="unverified"), "warning")["config.json"]


def test_a_subfolder_and_a_file_from_a_browser_are_found_in_the_repository(cli, listing_hub, tmp_path):
    for place, kind in enumerate(("Q4", "Q8")):
        (tmp_path / "published" / kind).mkdir(parents=True)
        small_gguf(tmp_path / "published" / kind / "m.gguf", {"a": np.full(32, place, np.float32)})
    listing_hub.publish(tmp_path / "published", COMMIT)
    folder = shutil.copytree(tmp_path / "published/Q8", tmp_path / "Q8")
    assert audit(cli, folder, *ONLINE, verdict="verified")["warnings"] == []
    saved = (folder / "m.gguf").rename(tmp_path / "m (1).gguf")
    audit(cli, saved, *ONLINE, verdict="verified")
    link = f"https://huggingface.co/{REPO}/resolve/main/%s/m.gguf?download=true"
    for listing_hub.lists in (False, True):
        audit(cli, saved, "--online", "--repo", link % "Q8", verdict="verified")
        assert list(failures(cli, saved, "--online", "--repo", link % "Q4")) == [saved.name]
    saved.write_bytes(b"GGUF")
    assert "has no file like m (1).gguf" in cli.refusal("audit", saved, *ONLINE)


@either_server
@pytest.mark.parametrize(("access", "cause"), [("gated", "is gated"), ("private", "or it is private")])
def test_a_closed_repository_needs_a_token(cli, listing_hub, model, monkeypatch, access, cause, lists):
    listing_hub.publish(model, COMMIT)
    listing_hub.access, listing_hub.lists = access, lists
    refusal = cli.refusal("audit", model, *ONLINE)
    assert cause in refusal
    assert "hf auth login" in refusal
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert TOKEN not in str(audit(cli, model, *ONLINE, verdict="verified"))


def test_a_folder_may_be_called_as_its_repository_is(cli, listing_hub, model, tmp_path):
    listing_hub.publish(shutil.copytree(model, tmp_path / REPO), COMMIT)
    audit(cli, REPO, *ONLINE, verdict="verified")


def test_nothing_is_asked_without_leave_or_without_a_name(cli, listing_hub, model):
    assert "--online" in cli.refusal("audit", model, "--repo", REPO)
    assert "does not record which repository" in cli.refusal("audit", model, "--online")
    for name in ("", "a b"):
        assert "is not a Hugging Face name" in cli.refusal("audit", model, "--online", "--repo", name)
    assert listing_hub.requests == []


def test_a_server_that_does_not_answer_as_the_hub_does_gives_no_verdict(cli, listing_hub, model, monkeypatch):
    listing_hub.publish(model, COMMIT)
    assert "no model called someone/else" in cli.refusal("audit", model, "--online", "--repo", "someone/else")
    for reply in ((503, {}, None), (200, {}, "Sign in to this network")):
        monkeypatch.setattr(listing_hub, "answer", lambda *_, reply=reply: reply)
        assert "could not be asked" in cli.refusal("audit", model, *ONLINE)
    monkeypatch.setattr(listing_hub, "answer", lambda *_: (404, {}, None))
    assert "gave a digest for none" in cli.refusal("audit", model, *ONLINE)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in cli.refusal("audit", model, *ONLINE)


def test_a_server_that_drops_the_connection_is_named(cli, listing_hub, model, monkeypatch):
    class Dropping(listing_hub.handler()):
        def do_GET(self):
            self.close_connection = True

    with serving(Dropping) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        assert "Check the connection" in cli.refusal("audit", model, *ONLINE)


def test_a_page_of_the_listing_that_never_comes_is_given_up(cli, listing_hub, sharded, monkeypatch):
    class Stalling(listing_hub.handler()):
        def do_GET(self):
            if "cursor" in self.path:
                self.rfile.read()  # until the client hangs up
            else:
                super().do_GET()

    listing_hub.publish(sharded, COMMIT)
    monkeypatch.setattr("engine.models.hub.TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))
    with serving(Stalling) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        assert "timed out" in cli.refusal("audit", sharded, *ONLINE)
