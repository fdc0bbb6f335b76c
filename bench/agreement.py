"""Counts the matches that differ from the originals', whose `topk` is made stable.

python -m bench.agreement [--annotations FILE] [--batches N] [RULE ...]

Batches of 16 alternate between whole-pixel and jittered boxes, and between half-trained and
untrained predictions.
"""

import argparse
import warnings

import fastprior
from fastprior.io.synthetic import synthetic_annotations
from fixtures import originals, scenes


def measure(name, annotations, batches, size=(640, 640), images=16):
    """Positives, the matches that differ, and the most that any other's quality does."""
    positives, turned, error = 0, 0, 0
    for nth in range(batches):
        seed = nth if nth % 2 else None
        batch = scenes.letterboxed(annotations, size, nth * images, images, seed)
        case = scenes.case(name, *batch, size, trained=nth % 4 < 2, seed=nth)
        ours = case.run()
        differing, worst = originals.differences(case, ours)
        positives += int((ours.matched >= 0).sum())
        turned, error = turned + differing, max(error, worst)
    return positives, turned, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RULE", help=", ".join(scenes.STOCK))
    parser.add_argument("--annotations", help="a COCO file to use instead of synthetic boxes")
    parser.add_argument("--batches", type=int, default=64)
    given = parser.parse_args()
    path, images = given.annotations, 16 * given.batches
    annotations = fastprior.read_annotations(path) if path else synthetic_annotations(images)
    warnings.simplefilter("ignore", FutureWarning)
    for name in given.names or scenes.STOCK:
        positives, turned, error = measure(name, annotations, given.batches)
        print(f"{name:<14}{positives:9,} positives{turned:5} differ; quality within {error:.1e}")


if __name__ == "__main__":
    main()
