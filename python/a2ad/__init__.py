"""What a Python agent can use of a2ad, which serves it with `a2ad serve --python MODULE:NAME`."""

from .content import File
from .turn import Turn, current_turn

__all__ = ["File", "Turn", "current_turn"]
