"""Records a pickle of each loss, which a checkpoint of a whole model holds.

In a checkout of the release, with the peers: python -m tests.releases.record_losses FILE
"""

import pickle
import sys
from pathlib import Path

from fastprior.losses import SetLoss, YoloLoss


def losses():
    return {"YoloLoss": YoloLoss((8, 16), bins=4), "SetLoss": SetLoss()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(losses()))
