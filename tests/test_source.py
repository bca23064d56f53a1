"""Rules that hold for the source and the docs as a whole."""

import doctest
import re

from tests.sources import ROOT, imported_names, source_trees
from tests.surface import source_modules


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(module) for module in source_modules("motet.utils", "motet.core")]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


def files_matching(pattern, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return [path for path in paths if re.search(pattern, path.read_text(), re.MULTILINE)]


def test_imports_run_one_way():
    importing = r"^\s*(from|import) "
    assert not files_matching(importing + r"motet\.(core|recipes|templates)", "utils")
    assert not files_matching(importing + r"motet\.(recipes|templates)", "core")
    assert not files_matching(importing + r"torch\.distributed", "core", "recipes", "templates")


def test_tests_share_code_only_through_support_modules():
    for path, tree in source_trees(("tests",)).items():
        assert not [name for name in imported_names(tree) if ".test_" in name], path


def test_training_scripts_are_short():
    scripts = files_matching("start_experiment", "recipes")
    assert scripts
    assert [path for path in scripts if len(path.read_text().splitlines()) > 80] == []


def test_the_docs_link_to_files_and_tests_that_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[rt]e*/*/README.md")]
    tests = "".join(path.read_text() + path.name for path in (ROOT / "tests").rglob("test_*.py"))
    for page in pages:
        text = page.read_text()
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
            assert (page.parent / link).exists(), f"{page} links to {link}"
        for name in re.findall(r"\btest_\w+_\w+_\w+", text):
            assert name in tests, f"{page} names {name}"
