"""The hosts of the namespace that `run` makes: a name server, a web server on every address, and an operator's proxy."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import ExitStack
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

KEY = "sk-real-0123456789abcdef"
ADDRESSES = {"allowed.test": "11.0.0.1", "other.test": "11.0.0.1", "private.test": "10.9.0.1"}
PROXY_LOGIN = "operator:password"
SEEN = SimpleNamespace(lookups=[], requests=[], proxied=[])


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, server = self.request
        end = query.index(0, 12)
        name = "".join(chr(byte) if byte > 32 else "." for byte in query[13:end])
        SEEN.lookups.append(name)
        record = b""
        if name in ADDRESSES and query[end + 2] == 1:
            record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(ADDRESSES[name])
        header = query[:2] + bytes(
            [0x81, 0x80 if name in ADDRESSES else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0]
        )
        server.sendto(header + query[12 : end + 5] + record, self.client_address)


class Site(BaseHTTPRequestHandler):
    """Says just enough to each client that it prints `1.2.3`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers["content-length"] or 0))
        credentials = self.headers["x-api-key"] or self.headers["authorization"] or ""
        if credentials.startswith("Basic "):
            credentials = base64.b64decode(credentials.split()[1]).decode()
        SEEN.requests.append((self.headers["host"], KEY in credentials))
        kind, body = "text/plain", "1.2.3\n"
        if "/info/refs" in self.path:
            body = "1" * 40 + "\trefs/tags/1.2.3\n"
        elif self.path.startswith("/simple"):
            kind, body = "text/html", '<a href="thing-1.2.3.tar.gz">thing-1.2.3.tar.gz</a>'
        elif self.path.startswith(("/npm", "/v1")):
            package = {"name": "thing", "version": "1.2.3"}
            answer = {"id": "1.2.3", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": package}}
            kind, body = "application/json", json.dumps(answer)
        elif self.path.endswith("/@v/list"):
            body = "v1.2.3\n"
        elif self.path.endswith(".info"):
            body = '{"Version": "v1.2.3"}'
        elif self.path.endswith(".mod"):
            body = "module example.com/thing\n"
        self.send_response_only(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET


class Proxy(BaseHTTPRequestHandler):
    def admits(self):
        is_known = (
            self.headers["proxy-authorization"] == "Basic " + base64.b64encode(PROXY_LOGIN.encode()).decode()
        )
        SEEN.proxied.append(self.path)
        self.send_response_only(200 if is_known else 407)
        self.end_headers()
        return is_known

    def do_GET(self):
        if self.admits():
            site = HTTPConnection(urlsplit(self.path).netloc)
            site.request("GET", "/")
            self.wfile.write(site.getresponse().read())

    def do_CONNECT(self):
        if self.admits():
            with socket.create_connection(self.path.split(":")) as site:
                other = {site: self.connection, self.connection: site}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


class OnEveryAddress(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        # The parent would look its own name up.
        socketserver.TCPServer.server_bind(self)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """Starts the hosts, and gives the certificate of the web server."""
    folder = tmp_path_factory.mktemp("tls")
    names = ",".join(f"DNS:{name}" for name in ADDRESSES)
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site
        -addext subjectAltName={names} -addext basicConstraints=critical,CA:FALSE -keyout key -out site.pem"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem", folder / "key")
    secure = OnEveryAddress(("::", 443), Site)
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    others = [OnEveryAddress(("::", 80), Site), OnEveryAddress(("::", 3128), Proxy)]
    for server in [secure, *others, socketserver.UDPServer(("127.0.0.53", 53), Names)]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return folder / "site.pem"


@pytest.fixture
def serve(authority, tmp_path):
    """Gives a function that serves `sh` with some options, and that gives one to run a script there."""
    for seen in vars(SEEN).values():
        seen.clear()
    with ExitStack() as stack:

        def start(options, **variables):
            log = tmp_path / "server.log"
            command = [
                os.environ["BIN"],
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--allow-anonymous",
                *options.split(),
            ]
            home = tmp_path / "home"
            home.mkdir()
            server = subprocess.Popen(
                [*command, "--work-dir", "task", "--on-refusal", "warn", "--", "sh"],
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": home,
                    "KEY": KEY,
                    "SSL_CERT_FILE": authority,
                    **variables,
                },
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                text=True,
            )
            stack.enter_context(server)
            stack.callback(server.terminate)
            ready = server.stdout.readline()
            assert ready.startswith("listening on "), log.read_text()

            def run(script):
                send = [os.environ["BIN"], "send", "--addr", ready.split()[-1], f"exec 2>&1\n{script}\ntrue"]
                return subprocess.check_output(send, stdin=subprocess.DEVNULL, text=True, timeout=120).strip()

            run.log = log.read_text
            return run

        yield start
