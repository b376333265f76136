"""The echo agent as one async function, for `a2ad serve --python` and for the official SDK."""


async def echo(text: str) -> str:
    return text.removeprefix("echo ")
