"""docs/reference.md lists every public name, and gives the signatures that they have."""

import inspect
import re
from pathlib import Path

import pytest

import tinygrad_lite as tl

PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("module, prefix", [(tl, "tl."), (tl.nn, ""), (tl.optim, "")])
def test_every_public_name_is_listed(module, prefix):
    assert [name for name in module.__all__ if not re.search(f"`{prefix}{name}[`(]", PAGE)] == []


def test_the_parameters_that_are_listed_exist_in_that_order():
    calls = re.findall(r"(?:^|\| |, )`tl\.(\w+)\((.*?)\)`", PAGE, re.M)
    assert len(calls) > 30
    for name, arguments in calls:
        listed = re.findall(r"(?:^|, )\**(\w+)", arguments)
        assert listed == list(inspect.signature(getattr(tl, name)).parameters)[: len(listed)], name
