"""The manual against the code."""

import inspect
import re
import tomllib
from importlib import import_module

import click
import pytest

from ebbtide import Client
from ebbtide.config.schema import schema
from ebbtide.model.settings import Settings
from tests.support.interface import commands, options
from tests.support.project import ROOT
from tools import reference

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
TEXT = {page: page.read_text() for page in PAGES}
MANUAL = "\n".join(TEXT.values())


def prose(text):
    return re.sub(r"^```.*?^```$", "", text, flags=re.DOTALL | re.MULTILINE)


def words_in_code(text):
    return {w for code in re.findall("`([^`]+)`", prose(text)) for w in re.findall(r"[\w-]+", code)}


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(TEXT[page])):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def keys():
    """Of every map in the file."""
    whole = schema()
    return {key for each in (whole, *whole["$defs"].values()) for key in each.get("properties", ())}


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def in_navigation(entry):
    if isinstance(entry, str):
        return [DOCS / entry]
    inner = entry.values() if isinstance(entry, dict) else entry
    return [page for each in inner for page in in_navigation(each)]


def test_the_index_and_the_sites_navigation_list_every_page():
    index = DOCS / "index.md"
    listed = [index, *(path for path, anchor in links(index) if not anchor)]
    assert set(listed) == set(DOCS.rglob("*.md"))
    site = tomllib.loads((ROOT / "zensical.toml").read_text())
    assert in_navigation(site["project"]["nav"]) == listed


def test_the_generated_reference_is_up_to_date():
    stale = [page.name for page, text in reference.pages().items() if TEXT[page] != text]
    assert stale == [], "run `make reference`"


def test_every_key_option_and_route_has_a_description():
    assert reference.pages()  # This raises for the first one that has none.

    class Bare(Settings):
        size: int = 0

    with pytest.raises(ValueError, match=r"Bare\.size has no description"):
        list(reference._rows(Bare))
    bare = click.Command("bare", params=[click.Option(["--size"])], help="Does nothing.")
    with pytest.raises(ValueError, match="bare --size TEXT has no description"):
        reference._options(click.Context(bare, info_name="bare"))
    body = {"title": "Bare", "properties": {"size": {"type": "integer"}}}
    with pytest.raises(ValueError, match=r"Bare\.size has no description"):
        reference._Objects({"JobState": {"enum": []}}).fields(body, is_input=True)


def test_the_reference_has_every_key_of_the_schema():
    pages = (TEXT[page] for page in DOCS.glob("reference/*-keys.md"))
    listed = re.findall(r"^\| `(?:\S+\.)?(\w+)` \|", "".join(pages), re.MULTILINE)
    assert keys() - set(listed) == set()


def test_every_command_line_in_the_manual_has_only_options_that_exist():
    known = dict(commands())
    lines = re.findall(r"(?:^|`|\$ )ebbtide ([a-z][^`|#\n]*)", MANUAL.replace("\\\n", ""), re.M)
    assert len(lines) > 100
    for line in lines:
        words = line.partition(" -- ")[0].split()
        names = " ".join(words[:2]), f"{words[0]} list", words[0]
        command = next(known[name] for name in names if name in known)
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= options(command), line


def test_the_public_names_are_those_in_the_manual():
    page = TEXT[DOCS / "reference/python.md"]
    methods = {name for name, _ in inspect.getmembers(Client, callable) if name[0] != "_"}
    assert words_in_code(page.split("Its methods are")[1].split("They block")[0]) == methods
    rows = re.findall(r"^\| `(ebbtide[.a-z]*)` \| (`.*) \|$", page, re.MULTILINE)
    assert rows
    for module, names in rows:
        assert set(import_module(module).__all__) == words_in_code(names)
