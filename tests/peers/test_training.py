"""fastprior inside PyTorch training jobs."""

import math

import pytest
import torch

from examples import train
from tests.processes import ROOT, run, run_script


@pytest.mark.parametrize("name", ["ssd300", "retinanet"])
def test_the_loss_is_torchvisions_own(name):
    torch.manual_seed(0)
    model, assigner, side = train.build(name)
    samples = [train.Rectangles(3, side)[i] for i in range(3)]  # The second has no box.
    with torch.no_grad():
        theirs = model([s[0] for s in samples], [{"boxes": s[1], "labels": s[2]} for s in samples])
        for in_loader in (assigner, None):
            batch = train.collate(samples, in_loader)
            ours = train.losses(model, batch["images"], train.targets_of(batch, assigner, "cpu"))
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)


@pytest.mark.parametrize(("name", "where"), [("ssd300", "loader"), ("retinanet", "device")])
def test_the_example_trains(name, where):
    done = run(ROOT / "examples" / "train.py", "--model", name, "--targets", where, "--steps", 2)
    assert done.returncode == 0, done.stderr
    assert [math.isfinite(float(line.split()[-1])) for line in done.stdout.splitlines()] == [
        True
    ] * 2


def test_the_small_ssd_learns():
    done = run(ROOT / "examples" / "train_ssd.py", "--images", 256, "--epochs", 8)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("at IoU 0.5 ")[1].split(",")[0]) > 0.1


def test_loader_workers_after_the_parent_ran_kernels(tmp_path):
    script = """
        import torch, fastprior
        from torch.utils.data import DataLoader
        if __name__ == "__main__":
            corners = torch.rand(64, 10, 2, 2, generator=torch.Generator().manual_seed(0))
            images = list(corners.cumsum(2).flatten(2) / 2)
            assigner = fastprior.Assigner(fastprior.preset("ssd300"))
            expected = assigner(images)
            assert fastprior.cpu.runtime.launch._pools
            for method in ("fork", "spawn", "forkserver"):
                workers = {"num_workers": 2, "multiprocessing_context": method, "timeout": 300}
                batches = list(DataLoader(images, 16, collate_fn=assigner, **workers))
                for name, part in vars(expected).items():
                    assert torch.equal(torch.cat([getattr(b, name) for b in batches]), part)
            print(len(batches))
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "4"


def test_pytorchs_thread_count_stays(tmp_path):
    script = """
        import torch, fastprior
        torch.set_num_threads(1)
        fastprior.box_area(torch.ones(100_000, 4))
        print(bool(fastprior.cpu.runtime.launch._pools), torch.get_num_threads())
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "True 1"
