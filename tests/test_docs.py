"""Run the ```python blocks of the README and of each page in docs/, one namespace to a page."""

import inspect
import re
import textwrap
from pathlib import Path

import pytest

import prml_jax

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block, padded so that a traceback shows the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in BLOCK.finditer(text)
    ]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


def test_blocks_are_found_in_order_at_their_own_lines(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n")
    assert blocks(page) == ["\na = 1\n", "\n" * 8 + "b = 2\n"]


@pytest.mark.parametrize("name", prml_jax.__all__)
def test_the_reference_has_every_name_and_signature(name):
    text = " ".join((ROOT / "docs" / "api.md").read_text(encoding="utf-8").split())
    assert f"`{name}`" in text
    if inspect.ismodule(value := getattr(prml_jax, name)) or name in ("Fits", "NoiseWarning"):
        return  # users do not call these
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    assert f" {name}{bare} ".replace("'", '"') in text


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
