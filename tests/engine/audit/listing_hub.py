"""A Hugging Face hub on the loopback address that lists repositories, in pages, as the Hub's API does."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.engine.audit.downloads import blob_id, pointer, sha256
from tests.mock_hub import serving

REPO, TOKEN = "someone/tiny", "hf_mocktoken"
PAGE = 3


@dataclass
class Hub:
    commits: dict = field(default_factory=dict)  # the entries of each one's tree
    refs: dict = field(default_factory=dict)
    repo: str = REPO
    access: str = "public"  # or gated, or private
    lists: bool = True
    requests: list = field(default_factory=list)

    def publish(self, folder, commit, ref="main"):
        self.commits[commit] = [_entry(path, folder) for path in sorted(folder.rglob("*"))]
        self.refs[ref] = commit

    def answer(self, address, is_signed_in, host):
        """The status, the headers and the JSON of the reply."""
        url = urlsplit(address)
        is_api = url.path.startswith("/api/models/")
        owner, name, verb, revision, *file = map(
            unquote, [*url.path.removeprefix("/api/models")[1:].split("/"), "", ""]
        )
        if is_api and not self.lists:
            return 404, {}, None
        if f"{owner}/{name}" != self.repo or (self.access == "private" and not is_signed_in):
            return 404 if is_signed_in else 401, {"X-Error-Code": "RepoNotFound"}, None
        if (commit := self.refs.get(revision or "main", revision)) not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, None
        is_barred, entries = self.access == "gated" and not is_signed_in, self.commits[commit]
        if verb == "resolve":
            return (
                (401, {"X-Error-Code": "GatedRepo"}, None) if is_barred else _head("/".join(file[:-2]), entries, commit)
            )
        if verb != "tree":
            return 200, {}, {"id": self.repo, "sha": commit}
        query = parse_qs(url.query)
        assert query["recursive"][0].lower() == "true"
        start = int(query.get("cursor", [0])[0])
        page = json.loads(json.dumps(entries[start : start + PAGE]))
        for entry in page if is_barred else ():
            entry.get("lfs", {})["oid"] = "*" * 64
        link = f'<http://{host}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        return 200, {"Link": link} if entries[start + PAGE :] else {}, page

    def handler(hub):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub.requests.append((self.command, self.path))
                is_signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
                status, headers, value = hub.answer(self.path, is_signed_in, self.headers["Host"])
                data = json.dumps(value or {"error": "Refused"}).encode() if self.command == "GET" else b""
                self.send_response(status)
                for key, text in ({"Content-Length": len(data)} | headers).items():
                    self.send_header(key, str(text))
                self.end_headers()
                self.wfile.write(data)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        return Handler


@contextmanager
def serving_hub(monkeypatch):
    """An empty hub, which the client asks for the length of the block."""
    hub = Hub()
    with serving(hub.handler()) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub


def _entry(path, folder):
    name = path.relative_to(folder).as_posix()
    if path.is_dir():
        return {"type": "directory", "oid": "d" * 40, "size": 0, "path": name}
    entry = {"type": "file", "oid": blob_id(path.read_bytes()), "size": path.stat().st_size, "path": name}
    if path.suffix in (".safetensors", ".gguf"):
        lfs = {"oid": sha256(path), "size": entry["size"], "pointerSize": len(pointer(path))}
        entry |= {"oid": blob_id(pointer(path)), "lfs": lfs, "xetHash": "e" * 64}
    return entry


def _head(name, entries, commit):
    if not (entry := next((entry for entry in entries if entry["path"] == name), None)):
        return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, None
    headers = {"X-Repo-Commit": commit, "ETag": f'"{entry["oid"]}"', "Content-Length": entry["size"]}
    if "lfs" in entry:
        headers |= {"X-Linked-Etag": f'"{entry["lfs"]["oid"]}"', "X-Linked-Size": entry["size"]}
    return 200, headers, None
