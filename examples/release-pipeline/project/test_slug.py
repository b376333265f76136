import unittest

from slug import slug


class Slug(unittest.TestCase):
    def test_accents(self) -> None:
        self.assertEqual(slug("Crème brûlée"), "creme-brulee")

    def test_already_a_slug(self) -> None:
        self.assertEqual(slug("a-slug"), "a-slug")

    def test_capitals(self) -> None:
        self.assertEqual(slug("LOUD"), "loud")

    def test_dashes(self) -> None:
        self.assertEqual(slug("this -- that"), "this-that")

    def test_digits(self) -> None:
        self.assertEqual(slug("Top 10"), "top-10")

    def test_empty(self) -> None:
        self.assertEqual(slug(""), "")

    def test_leading_space(self) -> None:
        self.assertEqual(slug(" a"), "a")

    def test_only_symbols(self) -> None:
        self.assertEqual(slug("?!"), "")

    def test_punctuation(self) -> None:
        self.assertEqual(slug("Hello, world"), "hello-world")

    def test_spaces(self) -> None:
        self.assertEqual(slug("two words"), "two-words")

    def test_trailing_space(self) -> None:
        self.assertEqual(slug("a "), "a")

    def test_underscores(self) -> None:
        self.assertEqual(slug("snake_case"), "snake-case")
