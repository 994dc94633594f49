"""Servers on the loopback address, such as a Hugging Face hub that serves folders."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from engine.core.hashing import hash_bytes


@contextmanager
def serving(handler):
    """The address of a server that runs for the length of the block."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02})
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


def answering(reply, headers=None):
    """A server whose `reply(path, body)` gives a status and a value. `headers` collects each request's."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if headers is not None:
                headers.append(self.headers)
            length = int(self.headers.get("Content-Length", 0))
            status, value = reply(self.path, json.loads(self.rfile.read(length) or "null"))
            data = value if isinstance(value, bytes) else json.dumps(value).encode()
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return serving(Handler)


def commit_of(key):
    return hash_bytes(key.encode())[:40]


def hub_handler(folders, requests):
    """`folders` has a folder for each name or NAME@REVISION. It lists only names that end in GGUF."""

    def key_for(name, revision):
        keys = [key for key in folders if key.partition("@")[0] == name]
        return next((key for key in keys if revision in (key.partition("@")[2] or "main", commit_of(key))), None)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.reply()

        def do_GET(self):
            self.wfile.write(self.reply())

        def reply(self):
            requests.append((self.command, self.path))
            pattern = r"(?:/api/models)?/(.+?)/(resolve|tree)/([^/]+)/?(.*)"
            name, action, revision, file = map(unquote, re.fullmatch(pattern, urlsplit(self.path).path).groups())
            if not (key := key_for(name, revision)):
                return self.send(404, {"X-Error-Code": "RevisionNotFound"} if name in folders else {})
            if action == "tree" and name.endswith("GGUF"):
                names = [path.relative_to(folders[key]).as_posix() for path in folders[key].rglob("*.*")]
                listing = [{"type": "file", "path": path, "size": 1, "oid": "0" * 40} for path in names]
                return self.send(200, {}, json.dumps(listing).encode())
            if not (folders[key] / file).is_file():
                return self.send(404, {})
            data = (folders[key] / file).read_bytes()
            return self.send(200, {"ETag": f'"{hash_bytes(data)}"', "X-Repo-Commit": commit_of(key)}, data)

        def send(self, status, headers, data=b""):
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(data))}).items():
                self.send_header(*header)
            self.end_headers()
            return data

        def log_message(self, *_):
            pass

    return Handler
