"""Imports the object that `--python` names, and finds what can serve it."""

import difflib
import functools
import importlib
import inspect
import sys
import traceback
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from .chat import Chat
from .functions import Function
from .worker import Agent

# Each framework's base classes, by package and name, so that none is imported only to be ruled out.
ADAPTERS = {
    ("langgraph", "Pregel"): "for_langgraph",
    ("langgraph", "StateGraph"): "for_langgraph",
    ("pydantic_ai", "AbstractAgent"): "for_pydantic_ai",
    ("agents", "AgentBase"): "for_openai_agents",
    ("google", "App"): "for_adk",
    ("google", "BaseAgent"): "for_adk",
    ("google", "BaseNode"): "for_adk",
    ("google", "Runner"): "for_adk",
}
SERVED = "a function, a LangGraph graph, or an agent of Pydantic AI, the OpenAI Agents SDK or Google ADK"


class CannotServe(Exception):
    """Says why, in words for the operator."""


class _Unlisted(MetaPathFinder):
    """Python finds modules by listing their folder, and the strict sandbox may open only single files in it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        files = [self._folder / fullname / "__init__.py", self._folder / f"{fullname}.py"]
        return next((spec_from_file_location(fullname, file) for file in files if file.is_file()), None)


def load(target: str, folder: str) -> Agent:
    place, _, name = target.rpartition(":")
    module = _import(place, Path(folder).absolute())
    try:
        thing = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        near = difflib.get_close_matches(name, dir(module), n=1)
        hint = f"; the nearest is `{near[0]}`" if near else ""
        raise CannotServe(f"{module.__file__ or place} has no `{name}`{hint}") from None
    try:
        agent = _adapt(thing, f"{module.__name__}:{name}")
    except (TypeError, ValueError) as cause:
        raise CannotServe(f"cannot serve `{name}`: {cause}") from None
    # The card is public, so it never gets an agent's instructions.
    description = agent.description or inspect.getdoc(module) or ""
    agent.description = " ".join(description.strip().split("\n\n")[0].split())
    return agent


def _import(place: str, folder: Path) -> ModuleType:
    name, file = place, None
    if place.endswith(".py"):
        file = (folder / place).resolve()
        if not file.is_file():
            raise CannotServe(f"there is no file {file}")
        # A file in a package is imported as a part of it, so that its relative imports work.
        name, folder = file.stem, file.parent
        while (folder / "__init__.py").is_file():
            name, folder = f"{folder.name}.{name}", folder.parent
    sys.path.insert(0, str(folder))
    sys.meta_path.append(_Unlisted(folder))
    try:
        module = importlib.import_module(name)
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        while frames and _is_importing(frames.tb_frame.f_globals.get("__name__", "")):
            frames = frames.tb_next
        cause = "".join(traceback.format_exception(type(error), error, frames)).strip()
        raise CannotServe(f"{cause}\n{sys.executable} cannot import {name} in {folder}") from None
    own = file or folder / f"{name}.py"
    if own.is_file() and Path(module.__file__ or "").resolve() != own.resolve():
        raise CannotServe(f"another module is called `{name}` too; rename {own}")
    return module


def _is_importing(module: str) -> bool:
    return module == __name__ or module.startswith("importlib")


def _adapt(thing: Any, name: str) -> Agent:
    for kind in type(thing).__mro__:
        if adapter := ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return Chat(importlib.import_module(f"a2ad.{adapter}").Adapter(thing), name)
    if isinstance(thing, type):
        raise TypeError("it is a class; name an instance of it")
    if not callable(thing):
        raise TypeError(f"it is of the type {type(thing).__name__}; name {SERVED}")
    return Function(thing)
