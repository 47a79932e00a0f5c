"""Run the examples of the manual, and keep what they show.

    python -m scripts.manual.examples                 every page whose results are not current
    python -m scripts.manual.examples docs/plan.md    these pages, printing what they show

A page's examples are its blocks marked `python` or `bash run`. They run in order, in one namespace and
an empty folder. An example shows what it prints, the figures that it draws and, as in a notebook, its
last expression if that has an HTML or SVG view.
"""

import argparse
import ast
import base64
import contextlib
import hashlib
import io
import json
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build" / "examples"
BLOCK = re.compile(r"^(?P<indent> *)```(?P<kind>python|bash run)\n(?P<code>.*?)^(?P=indent)```$", re.M | re.S)
DOTS_PER_INCH, PIXELS_PER_INCH = 160, 110


class ExampleError(Exception):
    """An example failed. The message has its traceback."""


@dataclass(frozen=True)
class Example:
    kind: str
    code: str
    line: int  # the number of lines above it


def examples_in(text: str) -> list[Example]:
    return [
        Example(block["kind"], textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code")))
        for block in BLOCK.finditer(text)
    ]


def entry_path(examples: list[Example], cache: Path = CACHE) -> Path:
    """Where a page's results are kept. Editing its prose does not move them."""
    code = json.dumps([(example.kind, example.code) for example in examples])
    return cache / f"{hashlib.sha256(code.encode()).hexdigest()[:32]}.json"


def fingerprint(source: Path = ROOT / "src") -> str:
    """A hash of all else that results depend on: the library, this file and the installed packages."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for path in sorted(source.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.relative_to(source).as_posix().encode() + path.read_bytes())
    packages = sorted(f"{package.name} {package.version}" for package in metadata.distributions())
    digest.update(repr((sys.version, packages)).encode())
    return digest.hexdigest()


def _run_python(example: Example, page: Path, namespace: dict) -> object:
    """The value of the last statement, if it is an expression."""
    # Blank lines in front make a traceback point at the right line of the page.
    module = ast.parse("\n" * example.line + example.code, page)
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, page, "exec"), namespace)
    return last and eval(compile(ast.Expression(last.value), page, "eval"), namespace)


def _run_commands(example: Example) -> None:
    for line in example.code.splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] != ["conjugo"]:
            raise ValueError(f"each line of a `bash run` block must be a conjugo command, not {line!r}")
        done = subprocess.run([sys.executable, "-m", *words], capture_output=True, encoding="utf-8")
        if done.returncode:
            raise RuntimeError(f"{line} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
        print(done.stdout, end="")


def _image(content: bytes, kind: str, size: str = "") -> str:
    address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{address}" {size} alt="The figure that the example above draws">'


def _view(value: object) -> str:
    if svg := hasattr(value, "_repr_svg_") and value._repr_svg_():
        return _image(svg.encode(), "svg+xml")
    return (hasattr(value, "_repr_html_") and value._repr_html_()) or ""


def _take_figures() -> str:
    from matplotlib import pyplot

    images = []
    for figure in map(pyplot.figure, pyplot.get_fignums()):
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=DOTS_PER_INCH)
        images.append(
            _image(content.getvalue(), "png", f'width="{figure.get_figwidth() * PIXELS_PER_INCH:.0f}"')
        )
    pyplot.close("all")
    return "".join(images)


def _print_warning(message: Warning, category: type, *_: object) -> None:
    """As a user sees it, but without the path of a file on this machine."""
    if category.__module__.startswith("conjugo"):
        print(f"{category.__name__}: {message}")


def _run_example(example: Example, page: Path, namespace: dict) -> dict[str, str]:
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.showwarning = _print_warning
        warnings.filterwarnings("error", category=RuntimeWarning, module="conjugo")
        value = _run_python(example, page, namespace) if example.kind == "python" else _run_commands(example)
        views = _view(value) + _take_figures()
    return {"text": printed.getvalue().rstrip(), "html": views}


def run_page(page: Path, source: str, cache: Path = CACHE) -> str:
    """Run a page and keep its results under the fingerprint `source`. Returns a traceback if it fails."""
    import matplotlib
    import pandas

    matplotlib.use("Agg")
    pandas.set_option("display.width", 120, "display.max_columns", 20)  # as in a wide terminal
    examples, namespace, start = examples_in(page.read_text("utf-8")), {"__name__": "example"}, time.time()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), matplotlib.rc_context():
        try:
            outputs = [_run_example(example, page, namespace) for example in examples]
        except (Exception, SystemExit):
            _take_figures()
            return f"An example in {page} failed.\n{traceback.format_exc()}"
    cache.mkdir(parents=True, exist_ok=True)
    entry_path(examples, cache).write_text(json.dumps({"source": source, "outputs": outputs}), "utf-8")
    print(f"{time.time() - start:6.1f} s  {page.name}", file=sys.stderr)
    return ""


def needs_running(page: Path, source: str | None, cache: Path = CACHE) -> bool:
    """With no fingerprint, results from any version of the library will do."""
    examples = examples_in(page.read_text("utf-8"))
    entry = entry_path(examples, cache)
    if not entry.exists():
        return bool(examples)
    return source is not None and json.loads(entry.read_text("utf-8"))["source"] != source


def run_pages(pages: list[Path], *, draft: bool = False, jobs: int = 1, cache: Path = CACHE) -> None:
    """Bring the pages' results up to date. A draft runs only the pages whose own code has changed."""
    source = fingerprint()
    stale = [page for page in pages if needs_running(page, None if draft else source, cache)]
    arguments = stale, [source] * len(stale), [cache] * len(stale)
    if min(jobs, len(stale)) > 1:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            failures = list(pool.map(run_page, *arguments))
    else:
        failures = list(map(run_page, *arguments))
    if any(failures):
        raise ExampleError("\n".join(filter(None, failures)))


def outputs_of(text: str, cache: Path = CACHE) -> list[dict[str, str]]:
    examples = examples_in(text)
    return json.loads(entry_path(examples, cache).read_text("utf-8"))["outputs"] if examples else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages", nargs="*", type=lambda name: Path(name).resolve())
    named = parser.parse_args().pages
    pages = named or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    jobs = int(os.environ.get("MANUAL_JOBS", min(os.cpu_count() or 1, 4)))
    try:
        run_pages(pages, draft=os.environ.get("MANUAL_DRAFT") == "1", jobs=jobs)
    except ExampleError as error:
        sys.exit(str(error))
    for page in named:
        for number, output in enumerate(outputs_of(page.read_text("utf-8")), 1):
            view = re.sub(r"<img [^>]*>", "[figure]", output["html"])
            print(
                f"--- {page.name}, example {number}", output["text"], re.sub(r"<[^>]*>", "", view), sep="\n"
            )


if __name__ == "__main__":
    main()
