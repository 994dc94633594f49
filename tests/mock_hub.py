"""Servers on the loopback address, such as a Hugging Face hub that serves folders by file name and cannot list them."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


def hub_handler(folders, requests):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.reply()

        def do_GET(self):
            self.wfile.write(self.reply())

        def reply(self):
            requests.append((self.command, self.path))
            name, _, rest = self.path.lstrip("/").partition("/resolve/")
            path = name in folders and folders[name] / rest.partition("/")[2]
            found = path and path.is_file()
            data = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(data)))
            if found:
                self.send_header("ETag", f'"{hash_bytes(data)}"')
                self.send_header("X-Repo-Commit", "c" * 40)
            self.end_headers()
            return data

        def log_message(self, *_):
            pass

    return Handler
