"""The manual's build. Its examples are run by `make docs`, and not again here."""

import json

import pytest
from mkdocs.exceptions import PluginError

from scripts.manual import examples, hooks


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.md"


def shown(page, **options):
    cache = page.parent / "cache"
    examples.run_pages([page], cache=cache, **options)
    return examples.outputs_of(page.read_text(), cache)


def test_examples_share_names_and_show_text_views_and_figures(page):
    page.write_text(
        "```python\nimport conjugo as cj\nfrom matplotlib import pyplot\nprint('<b>')\n```\n"
        "```text\nnot run\n```\n"
        "- A list:\n\n    ```python\n    cj.Graph({'y': ['x']})\n    ```\n"
        "```python\npyplot.plot([1, 2])\n```\n"
    )
    printed, graph, figure = map(hooks.as_html, shown(page))
    assert "&lt;b&gt;" in printed and "<img" not in printed
    assert "image/svg+xml" in graph and "image/png" in figure


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\nx = 1\nassert x == 2", r'page\.md", line 4'),
        ("python\nraise SystemExit(0)", "SystemExit"),
        ("bash run\nconjugo no-such-command", "status 2"),
        ("bash run\nls", "must be a conjugo command"),
    ],
)
def test_a_failing_example_fails_every_time(page, block, message):
    page.write_text(f"Text\n```{block}\n```\n")
    for _ in range(2):
        with pytest.raises(examples.ExampleError, match=message):
            shown(page)


def test_a_failing_example_fails_the_build(monkeypatch, tmp_path):
    script = tmp_path / "scripts" / "manual" / "examples.py"
    script.parent.mkdir(parents=True)
    script.write_bytes((examples.ROOT / "scripts/manual/examples.py").read_bytes())
    (tmp_path / "README.md").write_text("No examples.")
    monkeypatch.setattr(examples, "ROOT", tmp_path)
    hooks.on_pre_build()
    (tmp_path / "README.md").write_text("```python\n1 / 0\n```\n")
    with pytest.raises(PluginError):
        hooks.on_pre_build()


def test_results_are_reused_until_the_code_or_the_library_changes(page, monkeypatch):
    code = "```python\nimport uuid\nprint(uuid.uuid4())\n```\n"
    page.write_text(code)
    first = shown(page)
    page.write_text(f"New prose.\n\n{code}")
    assert shown(page) == first

    monkeypatch.setattr(examples, "fingerprint", lambda: "another library")
    assert shown(page, draft=True) == first
    second = shown(page)
    page.write_text(code.replace("print", "pass; print"))
    assert len({json.dumps(outputs) for outputs in (first, second, shown(page, draft=True))}) == 3


def test_the_fingerprint_follows_every_source_file(tmp_path):
    seen = {examples.fingerprint(tmp_path)}
    (tmp_path / "inner").mkdir()
    for name, text in [("a.py", "1"), ("a.py", "2"), ("inner/grammar.lark", "")]:
        (tmp_path / name).write_text(text)
        seen.add(examples.fingerprint(tmp_path))
    assert len(seen) == 4


def test_mathematics_becomes_mathml_and_a_misspelt_command_is_an_error():
    assert "<mfrac>" in hooks.typeset(r'<span class="arithmatex">\(\frac{a}{b} &lt; 1\)</span>')
    with pytest.raises(PluginError, match="thetta"):
        hooks.typeset(r'<div class="arithmatex">\[\thetta\]</div>')


def test_only_a_wide_table_gets_labels_for_a_phone():
    table = "<table><tr><th>a</th><th>b &quot;</th></tr><tr><td>1</td><td>{}</td></tr></table>"
    assert hooks.fit_table(table.format(2)) == table.format(2)
    assert '<td data-label="b &quot;">' in hooks.fit_table(table.format("long " * 20))
