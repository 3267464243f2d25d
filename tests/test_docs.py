"""The manual's examples run, its links resolve, and its reference is complete."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import pytest

import wilks
from wilks.losses.registry import FAMILIES
from wilks.terms.registry import TERMS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(page):
    return page.read_text(encoding="utf-8")


def list_anchors(page):
    """The fragments that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@patch.dict(FAMILIES)
@patch.dict(TERMS)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    """A page's fences share their names, and a text fence right after one is what it prints."""
    monkeypatch.chdir(tmp_path)
    text, names = read_page(page), {"__name__": "__main__"}
    for fence in FENCE.finditer(text):
        if fence[1] == "python":
            # Blank lines in front make a traceback point at the page's own line.
            padding = "\n" * text.count("\n", 0, fence.start(2))
            exec(compile(padding + fence[2], str(page), "exec"), names)
            printed = capsys.readouterr().out
            if expected_output := re.match(r"\s*```text\n(.*?)```", text[fence.end() :], re.DOTALL):
                assert expected_output[1].split() == printed.split()


@each_page
def test_links_resolve(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", read_page(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (fragment and fragment not in list_anchors(target)):
            broken.append(link)
    assert broken == []


def parse_reference_section(heading):
    """Each name in the first column of a section of the reference, with any arguments shown."""
    section = (
        read_page(ROOT / "docs" / "reference.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    )
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return dict(entry for cell in cells for entry in re.findall(r"`(\w+)([^`]*)`", cell))


@pytest.mark.parametrize(
    ("heading", "owner"),
    [("Names in `wilks`", wilks), ("Members of `Fit`", wilks.Fit), ("Data sets", wilks.datasets)],
)
def test_reference_is_complete(heading, owner):
    entries = parse_reference_section(heading)
    public = getattr(owner, "__all__", None) or [name for name in dir(owner) if name[0] != "_"]
    assert set(entries) == set(public)
    for name, arguments in entries.items():
        if arguments:
            called = wilks.study.run if name == "study" else getattr(owner, name)
            parameters = set(inspect.signature(called).parameters) - {"self"}
            assert set(re.findall(r"\w+", arguments)) == parameters, name


LIMITS = {
    "Characters in a formula": "formula.tokens:MAX_CHARACTERS",
    "Depth of nested": "formula.expression:MAX_DEPTH",
    "Variables in a formula": "formula.algebra:MAX_VARIABLES",
    "Terms once": "formula.algebra:MAX_PRODUCTS",
    "Variables in one interaction": "formula.algebra:MAX_INTERACTION_ORDER",
    "Columns of one term": "formula.coding:MAX_COLUMNS",
    "Degree of": "formula.transforms:MAX_DEGREE",
    "Coefficients, besides": "terms.predictor:MAX_COEFFICIENTS",
    "Those coefficients times": "terms.builder:MAX_CROSS_PRODUCT_ENTRIES",
    "`k` of a smooth": "terms.sieve:MAX_BASIS_SIZE",
    "Rows times parameters": "problems.kernel.term:MAX_ENTRIES",
    "Parameters in the test": "queries.type_two:MAX_TESTED_PARAMETERS",
    "Points in one": "queries.curves:MAX_POINTS",
    "Arrays in a saved file": "storage.archive:MAX_MEMBERS",
}


@pytest.mark.parametrize("row", LIMITS)
def test_documented_limit_equals_the_constant(row):
    documented = re.search(rf"\| {row}.* \| ([\d,]+) \|", read_page(ROOT / "docs" / "limits.md"))[1]
    assert int(documented.replace(",", "")) == resolve_name(f"wilks.{LIMITS[row]}")
