"""What the assigners that share one call ask of the driver."""

import numpy as np
import pytest

from ..assign.cases import every_rule, inputs, put, small_case
from ..assign.test_call import padded
from ..support import Backend, driver_calls

LAUNCHES = {"task-aligned": 4, "end-to-end": 4, "simota": 4, "soft-label": 4}


def arguments(case, form):
    device, joined = Backend("cuda"), list(map(np.concatenate, (case.boxes, case.labels)))
    counts = np.array([len(own) for own in case.boxes])
    forms = {"lists": [case.boxes, case.labels], "mask": list(padded(case))}
    given = put(device, forms.get(form, [*joined, counts]))
    return [*given[:2], counts] if form == "host counts" else given, inputs(device, case)


@every_rule
@pytest.mark.parametrize(
    ("form", "copies"), [("mask", 0), ("device counts", 0), ("host counts", 1), ("lists", 2)]
)
def test_a_dense_call_neither_allocates_nor_waits(name, form, copies):
    case = small_case(name, invalid="skip", coding="corners")
    assigner, (batch, more) = case.assigner(), arguments(case, form)
    out = assigner(*batch, **more)
    expected = {"launches": LAUNCHES.get(name, 3), "h2d": copies, "memset": int(name == "max-iou")}
    calls = driver_calls(lambda: assigner(*batch, **more, out=out))
    assert calls == {kind: count for kind, count in expected.items() if count}


def test_checking_and_sparse_rows_each_read_back_once():
    case = small_case("focal")
    assigner, (batch, more) = case.assigner(), arguments(case, "mask")
    out = assigner(*batch, **more)
    calls = driver_calls(lambda: assigner(*batch, **more, out=out))
    assert calls == {"launches": 4, "memset": 1, "d2h": 1}
    skipping = case.assigner(invalid="skip")
    calls = driver_calls(lambda: skipping.sparse(*batch, **more))
    assert calls == {"launches": 5, "h2d": 2, "d2h": 1, "allocations": 5}
