"""The manual's pages, with the code blocks and shell commands in them."""

import ast
import builtins
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def blocks(page):
    """Each code block as (language, text). An indented block has no language."""
    return [(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")]


def commands(block):
    """Split a shell block into whole commands, so that a loop or a continued line is one."""
    found, text = [], ""
    for line in block.splitlines():
        if not text and (not line.strip() or line.startswith("#")):
            continue
        text += line + "\n"
        parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
        if not (line.endswith("\\") or parsed.returncode or parsed.stderr):
            found.append(text.strip())
            text = ""
    assert not text, f"this is no whole shell command: {text}"
    return found


def is_whole(program):
    """Whether a Python block defines every name that it uses, and imports no framework."""
    used, defined, imported = set(), set(dir(builtins)), set()
    for node in ast.walk(ast.parse(program)):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.ExceptHandler(name=name):
                defined.add(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                defined.add(name)
            case ast.Import(names=names):
                imported |= {one.name for one in names}
                defined |= {one.asname or one.name.partition(".")[0] for one in names}
            case ast.ImportFrom(module=module, names=names):
                imported.add(module)
                defined |= {one.asname or one.name for one in names}
    return used <= defined and all(map(_is_installed_with_halfhalt, imported))


def _is_installed_with_halfhalt(module):
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or (package.startswith("halfhalt") and ".adapters." not in module)
