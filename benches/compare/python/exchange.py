"""A `text` agent whose message is `CONNECTIONS BYTES`. On each connection, an API must echo that many bytes.

Its arguments are the API's address and the option under test: `secret` or `allow-net`. It prints how many bytes came
back. It holds only a block at a time, because it runs under the server's cap on memory.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPConnection
from urllib.parse import urlsplit

ADDRESS, OPTION = sys.argv[1:]
BLOCK = bytes(range(251)) * 256


def exchange(size: int) -> int:
    headers = {"content-length": str(size)}
    if OPTION == "secret":
        api = HTTPConnection(urlsplit(os.environ["HTTP_PROXY"]).netloc)
        path, headers["x-api-key"] = f"http://{ADDRESS}/secret", os.environ["BENCH_KEY"]
    else:
        # The keeper leads this connection through the proxy.
        api, path = HTTPConnection(ADDRESS), "/"
    api.request("POST", path, (BLOCK[: size - sent] for sent in range(0, size, len(BLOCK))), headers)
    response, received = api.getresponse(), 0
    assert response.status == HTTPStatus.OK, response.status
    while block := response.read(len(BLOCK)):
        assert BLOCK.startswith(block)
        received += len(block)
    return received


def main() -> None:
    connections, size = map(int, sys.stdin.read().split())
    with ThreadPoolExecutor(connections) as pool:
        print(sum(pool.map(exchange, [size] * connections)))


if __name__ == "__main__":
    main()
