"""The examples in docstrings, the README and the docs run, and every public name has one."""

import doctest
import importlib
import pkgutil
import re
import runpy
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsvm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = ["jaxsvm", *(module.name for module in pkgutil.walk_packages(jaxsvm.__path__, "jaxsvm."))]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """An example may write files, open figures and set warning filters."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with warnings.catch_warnings():
        yield
    plt.close("all")


def docstring_examples():
    found = (doctest.DocTestFinder().find(importlib.import_module(name)) for name in MODULES)
    return [test for tests in found for test in tests if test.examples]


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_docstring(example):
    example.globs = {"__name__": "example", "jaxsvm": jaxsvm, "np": np, "jax": jax, "jnp": jnp}
    complaints = []
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example, out=complaints.append)
    assert not outcome.failed, "".join(complaints)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        blank_lines = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's own line
        exec(compile(blank_lines + block[1], str(page), "exec"), namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "CONVERGED" in printed
    assert float(re.search(r"accuracy on new rows: (\S+)", printed)[1]) > 0.9


@pytest.mark.parametrize("module", [jaxsvm, jaxsvm.kernels, jaxsvm.plot], ids=lambda module: module.__name__)
def test_every_public_name_has_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in (getattr(module, name).__doc__ or "")] == []
