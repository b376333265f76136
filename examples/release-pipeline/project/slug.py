import re
import unicodedata


def slug(title: str) -> str:
    title = unicodedata.normalize("NFKD", title)
    text = re.sub("[^a-z0-9]", "-", title.encode("ascii", "ignore").decode().lower())
    while "--" in text:
        text = text.replace("--", "-")
    return text.strip("-")
