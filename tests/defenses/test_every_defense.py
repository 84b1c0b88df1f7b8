import pickle

import pytest
import torch

import sage_bench as sb
from sage_builtin.defenses import sage_defenses


@pytest.mark.parametrize("name", sage_defenses())
def test_it_learns_and_survives_pickling(name, make_task):
    task = make_task(learning_rate=0.02, epochs=4)
    detector = sage_defenses()[name]().fit(task)
    copy = pickle.loads(pickle.dumps(detector))
    assert not detector.training
    right = sb.predict(copy, task.validation.x) == task.validation.y
    assert right.to(torch.float32).mean() > 0.8
