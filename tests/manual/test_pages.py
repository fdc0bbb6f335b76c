import re

import pytest

from .pages import PAGES, follow, pages_with_snippets


@pytest.mark.parametrize("page", pages_with_snippets(need_peers=False), ids=lambda page: page.name)
def test_snippets_run(tmp_path, page):
    follow(page, tmp_path)


@pytest.mark.parametrize("code", ["print(2)", "def test_it(): assert False"])
def test_a_wrong_snippet_is_noticed(tmp_path, code):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nprint(1)\n{code}\n```\n\n```text\n1\n```\n")
    with pytest.raises(AssertionError, match="AssertionError"):
        follow(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_by_its_language(page):
    openings = re.findall(r"^ *```.*", page.read_text(), re.M)[::2]
    assert set(openings) <= {"```python", "```sh", "```text", "```dockerfile", "```yaml"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
