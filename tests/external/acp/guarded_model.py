"""The mock of the models as a vendor serves one: under a name, over TLS, and only for the real key."""

import ssl
import subprocess
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

from model import Handler

# `run` puts this name into /etc/hosts.
HOST = "model.test"
KEY = f"sk-{uuid.uuid4().hex}"


class GuardedHandler(Handler):
    def do_POST(self) -> None:
        given = [self.headers[name] for name in ("authorization", "x-api-key", "x-goog-api-key")]
        if KEY in given or f"Bearer {KEY}" in given:
            return super().do_POST()
        self.rfile.read(int(self.headers["content-length"]))
        self.refuse(401)


@contextmanager
def guarded_model(certificate: Path) -> Iterator[str]:
    """Writes a certificate that signs itself, and yields the server's URL."""
    key = certificate.with_suffix(".key")
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST}
        -addext subjectAltName=DNS:{HOST} -addext basicConstraints=critical,CA:FALSE"""
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), GuardedHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
