"""What can be checked by reading the manual: its links, its code blocks, and the commands that its sentences name."""

import ast
import re
import tomllib
from collections import Counter
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from halfhalt_processor.cli import main
from tests.docs.pages import PAGES, ROOT, blocks, inline, tokens

LANGUAGES = {"sh", "python", "toml", "json", "yaml", "go", "js", "text", "mermaid"}
TARGETS = set(re.findall(r"^([a-z][a-z-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE))

every_page = pytest.mark.parametrize("page", PAGES)


def anchors(page):
    """As GitHub makes them from the headings."""
    found, seen = set(), Counter()
    for before, token in pairwise(tokens(page)):
        if before.type == "heading_open":
            title = "".join(child.content for child in token.children)
            name = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found


def links(page):
    """Each relative link, as the path that it leads to and the anchor there."""
    written = [token.attrs["href"] for token in inline(page, "link_open")]
    written += [token.attrs["src"] for token in inline(page, "image")]
    relative = [link for link in map(urlsplit, written) if not link.scheme]
    return [((ROOT / page).parent.joinpath(one.path or ROOT / page).resolve(), one.fragment) for one in relative]


@every_page
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in links(page) if path != (ROOT / page).resolve()}
    assert [page for page in PAGES if (ROOT / page).resolve() not in linked] in ([], ["README.md"])


@every_page
def test_every_block_names_a_known_language(page):
    """A shell block under another name would escape test_commands.py."""
    assert {language for language, _ in blocks(page)} <= LANGUAGES


@every_page
def test_every_python_block_compiles(page):
    for language, block in blocks(page):
        if language == "python":
            assert compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@every_page
def test_every_policy_passes_the_check(page, tmp_path):
    for language, block in blocks(page):
        # The other TOML in the manual is for pyproject.toml and for Codex.
        if language == "toml" and not tomllib.loads(block).keys() & {"project", "model_providers", "hooks"}:
            (tmp_path / "policy.toml").write_text(block)
            result = CliRunner().invoke(main, ["check", str(tmp_path / "policy.toml")])
            assert result.exit_code == 0, block + result.output


@every_page
def test_commands_in_sentences_and_tables_have_real_names_and_options(page):
    wrong = []
    for token in inline(page, "code_inline"):
        if found := re.match(r"halfhalt ([a-z][a-z-]*)(.*)", token.content):
            command = main.get_command(None, found[1])
            known = {"--help", *(name for one in command.params for name in one.opts)} if command else set()
            own_words = re.split(r" -- | \| ", found[2])[0]
            if not command or not set(re.findall(r" (--?[a-z][a-z-]*)", own_words)) <= known:
                wrong.append(token.content)
    assert wrong == []


@every_page
def test_every_make_target_that_is_named_exists(page):
    code = [token.content for token in inline(page, "code_inline")]
    code += [block for language, block in blocks(page) if language == "sh"]
    assert set(re.findall(r"^make ([a-z][a-z-]*)", "\n".join(code), re.MULTILINE)) <= TARGETS


def test_contributing_lists_every_make_target():
    assert TARGETS - set(re.findall(r"\| `make ([a-z-]+)`", (ROOT / "CONTRIBUTING.md").read_text())) == set()
