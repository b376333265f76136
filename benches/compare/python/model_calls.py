"""An agent that times calls to a mock of a model, with its key directly and with a placeholder through the proxy.

Its arguments are the mock's port and the key, and its input is the number of calls. The mock is a process of its own.
"""

import json
import multiprocessing
import os
import socket
import ssl
import statistics
import sys
import time
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PORT, KEY = int(sys.argv[1]), sys.argv[2]
PROMPT, TOKEN = b"x" * 1024, b"data: token\n\n"
TOKENS = 20
TRUST = ssl.create_default_context()


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(len(PROMPT))
        self.send_response_only(200 if self.headers["x-api-key"] == KEY else 401)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for _ in range(TOKENS if self.path == "/stream" else 1):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(TOKEN), TOKEN))
            if self.path == "/stream":
                time.sleep(0.0002)
        self.wfile.write(b"0\r\n\r\n")


def connection(is_proxied: bool) -> HTTPSConnection:
    if not is_proxied:
        return HTTPSConnection("localhost", PORT, context=TRUST)
    proxy = HTTPSConnection(urlsplit(os.environ["HTTPS_PROXY"]).netloc, context=TRUST)
    proxy.set_tunnel("localhost", PORT)
    return proxy


def call(model: HTTPSConnection, key: str, path: str) -> float:
    """The seconds until a stream's first token, or until the end of another response."""
    start = time.perf_counter()
    model.request("POST", path, PROMPT, {"x-api-key": key})
    response = model.getresponse()
    first = response.read(len(TOKEN) if path == "/stream" else None)
    seconds = time.perf_counter() - start
    response.read()
    assert (response.status, first) == (200, TOKEN)
    return seconds


def medians(calls: int, path: str, reconnects: bool = False) -> list[float]:
    ways = [(connection(False), KEY), (connection(True), os.environ["KEY"])]
    times: list[list[float]] = [[], []]
    for _ in range(calls):
        for (model, key), seconds in zip(ways, times, strict=True):
            seconds.append(call(model, key, path))
            if reconnects:
                model.close()
    return [statistics.median(seconds) for seconds in times]


def main() -> None:
    calls = int(sys.stdin.read())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("model.pem", "model.key")
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    cases = {
        "A request": medians(calls, "/"),
        "A stream's first token": medians(calls, "/stream"),
        "The first request of a connection": medians(calls, "/", reconnects=True),
    }
    print(json.dumps(cases))


if __name__ == "__main__":
    main()
