import json
from html.parser import HTMLParser

import pytest

from ..io.samples import coco, save, write
from .test_encode import command

MARKUP = '<script>alert("x")</script>&amp;[bold]'
CONTROLS = "\x1b[2J\u202e"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_in_the_page_and_the_terminal(tmp_path):
    document = coco()
    document["categories"][1]["name"] = "class" + MARKUP + CONTROLS
    document["images"][2]["file_name"] = "image" + MARKUP + CONTROLS
    document["annotations"].append({"image_id": 4, "category_id": 2, "bbox": [1, 1, 2, 2]})
    done = command("coverage", save(tmp_path, document, "<i>.json"), "--html", tmp_path / "r.html")
    page, shown = Page(tmp_path / "r.html"), MARKUP + r"\x1b[2J\u202e"
    for name in ("class" + shown, "image" + shown):
        assert name in done.stdout
        assert name in page.texts
    assert "Do these priors fit <i>.json?" in page.texts
    assert not {"script", "i", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_several_priors_side_by_side_agree_with_encode(tmp_path):
    args = "--priors", "ssd300", "--priors", "retinaface", "--html", tmp_path / "r.html"
    summary = json.loads(command("coverage", *args, "--json").stdout)
    encoded = json.loads(command("encode", "--json").stdout)
    for name in ("images", "boxes", "skipped", "priors", "positives", "unmatched"):
        assert summary[name] == encoded[name]
    assert [(r["name"], r["priors"]) for r in summary["reports"]] == [
        ("ssd300", 8732),
        ("retinaface", 16800),
    ]
    page, printed = Page(tmp_path / "r.html"), " ".join(command("coverage", *args).stdout.split())
    assert page.tags.count("circle") == 30 + 6
    for report in summary["reports"]:
        assert " " + report["finding"] in page.texts
        assert report["finding"] in printed


def test_no_boxes(tmp_path):
    done = command(
        "coverage", save(tmp_path, {**coco(), "annotations": []}), "--html", tmp_path / "r.html"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert " There are no boxes to cover." in Page(tmp_path / "r.html").texts


@pytest.mark.parametrize("name", ["encode", "coverage"])
def test_yolo_without_images_assumes_a_size_and_says_so(tmp_path, name):
    args = name, write(tmp_path, {"a.txt": "0 .5 .5 .2 .2"}), "--json"
    done = command(*args)
    assert json.loads(done.stdout)["boxes"] == 1
    assert "could not be read, and count as 640x640" in done.stderr
    assert ("count as 640x640" in done.stdout) == (name == "coverage")
    assert not json.loads(done.stdout).get("by_size")
    assert command(*args, "--source-size", "50x60").stderr == ""
