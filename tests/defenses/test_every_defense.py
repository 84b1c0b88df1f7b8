import pickle
from dataclasses import replace

import pytest
import torch

import sage_bench as sb
from sage_builtin.defenses import sage_defenses
from sage_builtin.defenses.common import Trained

NETS = [name for name, kind in sage_defenses().items() if issubclass(kind, Trained)]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NETS)
def test_it_learns_and_survives_pickling(name, device, make_task):
    task = make_task(learning_rate=0.02, epochs=4)
    task = replace(task, train=task.train.to(device), validation=task.validation.to(device))
    detector = pickle.loads(pickle.dumps(sage_defenses()[name]().fit(task)))
    x, y = task.validation.x, task.validation.y
    assert not detector.training
    assert (sb.predict(detector, x) == y).float().mean() > 0.8
    proven = sb.certify(detector, task.threat(0.001).box(x), y)
    assert proven.float().mean() > 0.75
