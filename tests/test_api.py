"""Every name in the API reference has a docstring that documents each of its parameters."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

import qhybrid

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
NAMES = re.findall(r"^::: (\S+)", PAGE.read_text(), re.MULTILINE)


def is_qhybrid_callable(item):
    return getattr(item, "__module__", "").startswith("qhybrid") and callable(item)


def list_public_objects(item):
    """List a module's public functions and classes, each class followed by its methods."""
    if inspect.ismodule(item):
        defined_names = [
            n for n, v in vars(item).items() if getattr(v, "__module__", "") == item.__name__
        ]
        members = [
            getattr(item, name)
            for name in getattr(item, "__all__", defined_names)
            if name[0] != "_"
        ]
        return [
            descendant
            for member in members
            if is_qhybrid_callable(member)
            for descendant in list_public_objects(member)
        ]
    names = [name for name in vars(item) if name[0] != "_"] if inspect.isclass(item) else []
    return [
        item,
        *(
            m
            for name in names
            if inspect.isroutine(m := getattr(item, name, None)) and is_qhybrid_callable(m)
        ),
    ]


def find_undocumented_parts(item):
    if not (text := inspect.getdoc(item)):
        return ["a docstring"]
    if inspect.isclass(item) and issubclass(item, BaseModel | Exception):
        return []  # The manual has a table of each spec's keys.
    if inspect.isclass(item):
        text += inspect.getdoc(item.__init__) or ""
    arguments = set(inspect.signature(item).parameters) - {"self"}
    return sorted(name for name in arguments if not re.search(rf"\b{name}\b", text))


@pytest.mark.parametrize("name", NAMES)
def test_public_names_are_documented(name):
    items = list_public_objects(pkgutil.resolve_name(name))
    assert items
    assert {
        item.__qualname__: missing for item in items if (missing := find_undocumented_parts(item))
    } == {}


def test_reference_lists_every_top_level_name():
    listed = [item for name in NAMES for item in list_public_objects(pkgutil.resolve_name(name))]
    assert [name for name in qhybrid.__all__ if getattr(qhybrid, name) not in listed] == []
