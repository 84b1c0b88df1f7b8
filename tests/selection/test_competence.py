import pickle

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_builtin.selectors.competence import Competence, Gate, holds

EPS = 0.1


def reader(column, gain):
    """A member that answers with the sign of one column."""
    net = nn.Linear(4, 2, bias=False)
    net.weight.data = gain * torch.outer(torch.tensor([-0.5, 0.5]), torch.eye(4)[column])
    return net


def flows(n):
    """Column 0 names a region. The label is safe in column 1 on one side and in 2 on the other.

    Column 3 always has it too, but within the attacker's reach.
    """
    y, side = torch.randint(2, (n,)), torch.randint(2, (n,))
    sign, noise = 2.0 * y - 1, torch.randn(n).sign()
    columns = [
        2.0 * side - 1,
        sign.where(side == 0, noise),
        sign.where(side == 1, noise),
        sign / 20,
    ]
    return sb.Rows(torch.stack(columns, 1), y, torch.arange(n))


def examples(rows):
    members = {"left": reader(1, 4), "right": reader(2, 4), "frail": reader(3, 4000)}
    answers = torch.stack([sb.predict(member, rows.x) for member in members.values()], 1)
    threat = sb.Threat.around(rows.x, EPS)
    index = torch.arange(len(rows))
    return sb.Outcomes(members, answers, 0 * index, index, rows, 2, reader(0, 1), threat)


def test_a_linear_member_holds_the_rows_beyond_epsilon_from_its_boundary():
    rows = sb.Rows(0.2 * torch.randn(200, 4), torch.randint(2, (200,)), torch.arange(200))
    outcomes = examples(rows)
    expected = (2 * rows.y[:, None] - 1) * rows.x[:, 1:] > EPS
    assert torch.equal(holds(outcomes, rows, outcomes.threat), expected)


def test_it_finds_each_regions_robust_member_and_shuns_the_frail_one():
    rows, fresh = flows(400), flows(200)
    outcomes = examples(rows)
    assert outcomes.scores.argmax() == 2  # the frail member looks best
    router = pickle.loads(pickle.dumps(Competence().fit(rows.x, outcomes)))
    detector = sb.Routed(router, outcomes.members)
    anywhere = outcomes.threat.box(fresh.x).sample()
    assert not detector.weights(anywhere)[:, 2].any()
    assert torch.equal(sb.predict(detector, anywhere), fresh.y)


def test_replay_alone_trusts_what_the_replayed_rows_show():
    rows = flows(400)
    rows.x[:, 0] = 0  # without the region, only the frail member settles a disagreement
    router = Competence(replay=1).fit(rows.x, examples(rows))
    disputed = rows.x[rows.x[:, 1] != rows.x[:, 2]]
    assert (router(disputed).argmax(1) == 2).all()


def test_one_row_is_enough_to_fit():
    rows = flows(1)
    assert Competence(steps=5).fit(rows.x, examples(rows))(flows(9).x).amax(1).min() > 0


def test_the_gate_drops_members_far_below_the_favourite():
    weights = Gate(nn.Identity())(torch.tensor([[0.5, 0.45, 0.05]]).log())
    assert weights[0].tolist() == pytest.approx([0.8, 0.7, 0])
