import pytest
import torch

import sage_bench as sb


def test_the_plain_net_learns_separable_classes(make_task):
    task = make_task(epochs=20)
    right = sb.predict(task.baseline, task.validation.x) == task.validation.y
    assert right.float().mean() > 0.85


def test_a_nan_loss_is_an_error(make_task):
    task = make_task()
    with pytest.raises(sb.MethodError, match="NaN"):
        task.fit(task.new_model(), lambda model, x, y: model(x).sum() * torch.nan)
