"""Adds to the MkDocs site the pages at the repository's top, the examples and the API reference."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import fastprior

ROOT = Path(__file__).parent.parent
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
ADAPTERS = ("ultralytics", "transformers", "mmdet", "torchvision")
LOSSES = ("YoloLoss", "SetLoss", "MultiBoxLoss", "class_loss", "iou_loss")


def on_files(files, config):
    for source, name in TOP_PAGES.items():
        text = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    for path in [ROOT / "LICENSE", *ROOT.glob("examples/[!_]*.py")]:
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    names = [*fastprior.__all__, "scalar", *(f"adapters.{library}.install" for library in ADAPTERS)]
    names += [f"losses.{name}" for name in LOSSES]
    entries = "".join(f"::: fastprior.{name}\n\n" for name in names)
    files.append(File.generated(config, "reference.md", content=f"# API reference\n\n{entries}"))
    return files


def on_page_markdown(markdown, **_):
    """In the site, docs/ is the top folder."""
    return markdown.replace("](../", "](")


class FenceExamples(griffe.Extension):
    """A docstring ends with a doctest, which Markdown would take for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^>>> .*", re.M | re.S)
            obj.docstring.value = example.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
