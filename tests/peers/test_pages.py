import pytest

from ..manual.pages import follow, pages_with_snippets


@pytest.mark.parametrize("page", pages_with_snippets(need_peers=True), ids=lambda page: page.name)
def test_snippets_run(tmp_path, page):
    follow(page, tmp_path)
