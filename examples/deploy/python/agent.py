"""Answers with the words of a message, sorted."""

import sys

print(*sorted(sys.stdin.read().split()))
