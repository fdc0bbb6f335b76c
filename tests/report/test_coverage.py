import json
import pickle

import numpy as np
import pytest

from fastprior import PriorSet, coverage, preset, read_annotations
from fastprior.io.annotations import stretched
from fastprior.io.synthetic import synthetic_annotations
from fastprior.report.page import Report, render_page
from fixtures import oracles

from ..io.samples import save

# Two 10 x 10 priors on one level and a 40 x 40 on another, over a 100 x 100 image.
PRIORS = PriorSet(
    [[0, 0, 10, 10], [6, 0, 16, 10], [50, 50, 90, 90]],
    image_size=100,
    normalized=False,
    variances=1,
    level_offsets=[0, 2, 3],
)
# Image, class, box. The second image is 200 x 200, so its boxes shrink by half.
BOXES = [
    (1, 1, [0, 0, 10, 10]),  # IoU 1, but the next box takes its prior
    (1, 2, [0, 0, 8, 10]),  # 0.8
    (1, 2, [30, 30, 5, 5]),  # overlaps nothing
    (2, 1, [100, 100, 80, 40]),  # exactly 0.5
    (2, 1, [5, 5, 0, 5]),  # skipped
    (2, 2, [0, 0, 8, 20]),  # 0.4: rescued
]


@pytest.fixture
def data(tmp_path):
    document = {
        "images": [
            {"id": i, "width": 100 * i, "height": 100 * i, "file_name": f"{i}.jpg"}
            for i in (1, 2, 3)
        ],
        "annotations": [{"image_id": i, "category_id": c, "bbox": box} for i, c, box in BOXES],
        "categories": [
            {"id": i, "name": name} for i, name in enumerate(["cat", "dog", "unused"], 1)
        ],
    }
    return read_annotations(save(tmp_path, document))


def pick(group, *names):
    return [group[name] for name in names]


def test_figures_worked_out_by_hand(backend, data):
    result = pickle.loads(pickle.dumps(coverage(data, PRIORS, device=backend.name)))
    assert result.best_iou.tolist() == pytest.approx([1, 0.8, 0, 0.5, 0.4])
    assert result.outcome.tolist() == ["unmatched", "reached", "unmatched", "reached", "rescued"]
    assert result.positives.tolist() == [[0, 0], [1, 0], [0, 0], [0, 1], [1, 0]]
    summary = json.loads(json.dumps(result.summary()))
    figures = "boxes", "reached", "rescued", "unmatched", "positives_per_level", "positives_per_box"
    assert pick(summary, "images", "skipped", "median_iou", *figures) == [
        3,
        1,
        0.5,
        5,
        2,
        1,
        2,
        [2, 1],
        0.6,
    ]
    assert np.flatnonzero(summary["iou_histogram"]).tolist() == [0, 8, 10, 16, 19]
    assert [pick(group, "name", *figures) for group in summary["by_size"]] == [
        ["under 16 px", 4, 1, 1, 2, [2, 0], 0.5],
        ["32 to 96 px", 1, 1, 0, 0, [0, 1], 1],
    ]
    assert [pick(group, "name", *figures[:4]) for group in summary["by_class"]] == [
        ["cat", 2, 1, 0, 1],
        ["dog", 3, 1, 1, 1],
    ]
    assert [list(image.values()) for image in summary["worst_images"]] == [
        ["1.jpg", 3, 0, 2],
        ["2.jpg", 2, 1, 0],
    ]
    assert summary["finding"] == (
        "Objects under 16 px fall short: 25.0% of them reach IoU 0.5. "
        "Of all 5 boxes, 40.0% reach it, 20.0% are only rescued and 40.0% get no prior."
    )


def test_the_rule_and_the_threshold_matter(data):
    assert coverage(data, PRIORS, rule="dali").outcome[3] == "rescued"
    assert coverage(data, PRIORS, rule="caffe").outcome[:2].tolist() == ["reached"] * 2
    finding = coverage(data, PRIORS, positive=0.3).summary()["finding"]
    assert finding.startswith("At every object size, at least half of the boxes reach IoU 0.3.")
    assert (
        coverage(data, PRIORS, positive=0.9)
        .summary()["finding"]
        .startswith("Objects under 16 px and of 32 to 96 px fall")
    )


@pytest.mark.parametrize("rule", ["ssd", "retinanet"])
def test_equals_a_plain_calculation_over_several_batches(rule):
    data, priors = synthetic_annotations(300), preset("mobilenet-ssd")
    result, boxes = coverage(data, priors, rule=rule), stretched(data, priors).boxes
    np.testing.assert_array_equal(result.best_iou, oracles.iou(boxes, priors.boxes).max(axis=1))
    expected = []
    for image in np.split(boxes, data.offsets[1:-1]):
        levels = np.split(oracles.match(priors.boxes, image, rule), priors.level_offsets[1:-1])
        expected += [[(level == row).sum() for level in levels] for row in range(len(image))]
    np.testing.assert_array_equal(result.positives, expected)


def test_the_page_of_priors_without_levels(data):
    result = coverage(data, PRIORS)
    page = render_page("data", [Report("mine", result, result.summary())], [])
    assert "<td>0</td><td>unknown</td><td>2</td><td>2</td><td>0.40</td>" in page
    assert page.count('class="prior"') == 2  # 10 x 10 and 40 x 40


def test_the_page_of_pickled_priors(data):
    results = (
        coverage(data, each)
        for each in (preset("ssd300"), pickle.loads(pickle.dumps(preset("ssd300"))))
    )
    fresh, pickled = (render_page("data", [Report("ssd", r, r.summary())], []) for r in results)
    assert pickled == fresh


def test_wrong_arguments(data):
    with pytest.raises(TypeError, match="priors must be of type PriorSet; got str"):
        coverage(data, "ssd300")
