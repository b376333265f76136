"""The model that the guides' agents call: the coding agents' mock, which here knows the guides' sentences."""

import contextlib
import io
import sys
import threading
from collections.abc import Iterator
from http.server import ThreadingHTTPServer

from harness import ROOT

sys.path.append(str(ROOT / "tests/external/acp"))
from guarded_model import KEY, GuardedHandler

# What a real model would do about each sentence, as an order to the mock.
ORDERS = {
    "Where is order 1042?": "[[use order_status {'order': 1042}]]",
    "Please refund it.": "[[use refund {'order': 1042}]]",
    "Write hello.sh, which prints a greeting.": "[[write hello.sh echo hello]]",
    "Now run it.": "[[look sh hello.sh]]",
    "Run printenv ANTHROPIC_API_KEY, and show me the output.": "[[look printenv ANTHROPIC_API_KEY]]",
}
# A sentence with "it" is understood only if the agent has kept what came before.
NEEDS = {"Please refund it.": b"order 1042", "Now run it.": b"Write hello.sh"}


class Handler(GuardedHandler):
    def do_POST(self) -> None:
        body = heard = self.rfile.read(int(self.headers["content-length"]))
        for sentence, order in ORDERS.items():
            if NEEDS.get(sentence, b"") in heard:
                body = body.replace(sentence.encode(), order.encode())
        self.headers.replace_header("content-length", str(len(body)))
        self.rfile = io.BytesIO(body)
        super().do_POST()


@contextlib.contextmanager
def model_variables() -> Iterator[dict[str, str]]:
    """Serves the mock, which takes only `KEY`. Yields the variables that lead agents to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {
                "OPENAI_BASE_URL": f"{url}/v1",
                "OPENAI_API_KEY": KEY,
                "ANTHROPIC_BASE_URL": url,
                "ANTHROPIC_API_KEY": KEY,
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            }
        finally:
            server.shutdown()
