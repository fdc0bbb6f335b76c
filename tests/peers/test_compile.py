"""fastprior's calls inside a function that `torch.compile` traces."""

import pytest
import torch

import fastprior

from ..processes import run_script

SCRIPT = """
    import sys, numpy as np, torch, fastprior
    from fastprior import Assigner, Letterbox, Postprocessor, TaskAlignedAssigner

    def step(boxes, scores):
        grid = fastprior.point_grid(32, (8, 16))
        results = [fastprior.box_iou(boxes * 2, boxes), fastprior.nms(boxes + 1, scores[0], 0.3)]
        results.append(Assigner(grid, variances=1).sparse(boxes)[0].prior)
        if sys.argv[1] == "all":
            predicted = fastprior.decode(grid, scores.repeat(1, 2))
            found = TaskAlignedAssigner(grid)(boxes, None, scores=scores, predicted=predicted)
            post = Postprocessor("yolov8", 32, strides=(8, 16))
            results += [found.quality, post(torch.cat([predicted, scores], 1).T, (20, 30)).boxes]
            results.append(Letterbox((20, 30), 32).undo(boxes))
            results.append(fastprior.soft_nms(boxes, scores[0])[1])
            results.append(torch.tensor(fastprior.box_area([[0, 0, 2, 3]])))
        return [result + 1 for result in results]

    compiled = torch.compile(step, backend="aot_eager")
    for seed in range(12):  # More than Dynamo compiles a function anew for.
        torch.manual_seed(seed)
        given = torch.rand(2, 2, 2).cumsum(1).flatten(1) * 16, torch.rand(20, 2)
        torch.testing.assert_close(compiled(*given), step(*given), rtol=0, atol=0)
"""


def test_on_an_empty_cache(tmp_path):
    run_script(tmp_path, SCRIPT, "some", NUMBA_CACHE_DIR=str(tmp_path))


def test_each_kind_of_call(tmp_path):
    run_script(tmp_path, SCRIPT, "all")


def test_calls_do_not_read_the_frame_hook(monkeypatch):
    """In PyTorch 2.6 each such read takes a reference away from None, and Python crashes."""
    torch.compiler.reset()  # It imports Dynamo.
    monkeypatch.setattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", pytest.fail)
    monkeypatch.setattr("fastprior._util.torch_compat._swappers", [])
    assert fastprior.box_area(torch.tensor([[0.0, 0, 2, 3]])) == 6
