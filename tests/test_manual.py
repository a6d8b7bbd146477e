"""The manual against the code."""

import inspect
import re
from importlib import import_module

import pytest

from ebbtide import Client
from ebbtide.config import plugins
from ebbtide.config.schema import schema
from tests.support.interface import PUBLIC_ROUTES, commands, options
from tests.support.project import ROOT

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


def test_the_readme_leads_to_every_page():
    assert set(DOCS.rglob("*.md")) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_key_of_the_file_is_in_the_manual():
    assert keys() - words_in_code(MANUAL) == set()


def test_every_key_in_a_table_of_keys_exists():
    tables = re.findall(r"^\| key[^|]*\| default \| meaning \|\n((?:\|.*\n)+)", MANUAL, re.M)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()[1:]]
    listed = {part for cell in cells for part in words_in_code(re.sub(": [^`]*", "", cell))}
    assert len(listed) > 100
    assert listed - keys() - {"NAME", "x-"} == set()


def test_the_table_of_rules_has_every_type():
    table = TEXT[DOCS / "rules.md"].split("\n\n")[2]
    listed = words_in_code(" ".join(row.split("|")[1] for row in table.splitlines()))
    assert listed == set(plugins.RULES.names())


def test_every_command_and_option_is_in_the_manual():
    page = TEXT[DOCS / "commands.md"]
    names = {name.removesuffix(" list") for name, _ in commands()}
    assert {name for name in names if not re.search(rf"`{name}\b", page)} == set()
    known = set(re.findall(r"--[\w-]+", MANUAL))
    assert {(name, o) for name, each in commands() for o in options(each) - known} == set()


def test_every_command_line_in_the_manual_has_only_options_that_exist():
    known = dict(commands())
    lines = re.findall(r"(?:^|`|\$ )ebbtide ([a-z][^`|#\n]*)", MANUAL.replace("\\\n", ""), re.M)
    assert len(lines) > 100
    for line in lines:
        words = line.partition(" -- ")[0].split()
        names = " ".join(words[:2]), f"{words[0]} list", words[0]
        command = next(known[name] for name in names if name in known)
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= options(command), line


@pytest.mark.parametrize("route", PUBLIC_ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_the_route_is_in_the_manual(route):
    def fits(method, path):
        shape = re.sub(r"\b[A-Z]+\b", r"\\{\\w+\\}", path.partition("?")[0]).replace("...", ".*")
        return method == route.method and re.fullmatch(shape, route.path)

    rows = [row.split("|")[1] for row in MANUAL.splitlines() if re.match(r"\| `[A-Z]+.*/v1/", row)]
    assert any(
        fits(method, path)
        for row in rows
        for method in re.findall("GET|PUT|POST|DELETE", row)
        for path in re.findall(r"(?:/v1|\.\.\.)/[^`]*", row)
    )


def test_the_public_names_are_those_in_the_manual():
    page = TEXT[DOCS / "api.md"]
    methods = {name for name, _ in inspect.getmembers(Client, callable) if name[0] != "_"}
    assert words_in_code(page.split("Its methods are")[1].split("They block")[0]) == methods
    rows = re.findall(r"^\| `(ebbtide[.a-z]*)` \| (`.*) \|$", page, re.MULTILINE)
    assert rows
    for module, names in rows:
        assert set(import_module(module).__all__) == words_in_code(names)
