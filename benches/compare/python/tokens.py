"""A `text` agent whose every token is the time at which it was written."""

import time

for _ in range(10):
    print(time.monotonic_ns(), flush=True)
    time.sleep(0.01)
