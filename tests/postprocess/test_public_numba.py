"""Without Numba's private names a batch runs under `parallel=True`, which optimises differently."""

from ..processes import run_script

SCRIPT = """
    import sys
    if sys.argv[1] == "public":
        sys.modules["fastprior.cpu.runtime.private_numba"] = None
    import numpy as np, fastprior
    from bench.heads import synthetic_outputs
    assert fastprior.cpu.runtime.twins.HAS_PRIVATE_NUMBA == (sys.argv[1] == "private")
    post = fastprior.Postprocessor("mobilenet-ssd")
    deltas, scores = synthetic_outputs(post, classes=20, images=5, objects=2)
    detected = fastprior.detect(post.priors, deltas, scores, background=0)
    for found in post([deltas, scores]), detected:
        assert found.counts.all()
        print(found.counts.tolist(), found.prior.tolist())
"""


def test_a_batch_gives_the_same_detections(tmp_path):
    public = run_script(tmp_path, SCRIPT, "public", NUMBA_CACHE_DIR=str(tmp_path))
    assert public == run_script(tmp_path, SCRIPT, "private")
