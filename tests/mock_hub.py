"""A Hugging Face hub on the loopback address that serves folders by file name and cannot list them."""

import threading
from contextlib import contextmanager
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
