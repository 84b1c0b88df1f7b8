"""Each attack against a closed form, or a simpler attack that it contains."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import sage_bench as sb
from sage_bench.models.gradients.adaptive import checkpoints


def test_fgsm_reaches_a_linear_models_worst_corner(make, make_problem):
    net, x, y, threat = make_problem(classes=2, hidden=())
    w, (lo, hi) = net[0].weight[1 - y] - net[0].weight[y], threat.box(x)
    worst = sb.margin(y)(net(x)) + torch.maximum(w * (lo - x), w * (hi - x)).sum(1)
    assert torch.allclose(
        sb.margin(y)(net(make("fgsm").perturb(net, x, y, threat))), worst, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "settings", "simpler"),
    [
        ("bim", {"steps": 1, "step_size": 0.05}, "fgsm"),
        ("pgd", {"steps": 10, "random_start": False}, "bim"),
        ("sini-fgsm", {"copies": 1, "decay": 0, "step_size": 0.0125}, "bim"),
        ("vni-fgsm", {"beta": 0, "decay": 0, "step_size": 0.0125}, "bim"),
    ],
)
def test_it_reduces_to_a_simpler_attack(make, make_problem, agree, name, settings, simpler):
    problem = make_problem()
    assert agree(make(name, **settings).perturb(*problem), make(simpler).perturb(*problem))


def test_two_random_starts_differ(make, make_problem):
    problem = make_problem()
    assert not torch.equal(*(make("pgd", steps=2).perturb(*problem) for _ in range(2)))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("name", ["bim", "sini-fgsm"])
def test_the_best_point_is_misclassified_first_then_highest(make, make_problem, name, classes):
    net, x, y, threat = problem = make_problem(classes, eps=0.1)
    points = [
        make(name, steps=k, step_size=0.06, keep="last").perturb(*problem) for k in range(1, 7)
    ]

    def merit(rows):
        scores = net(rows).detach()
        return nn.functional.cross_entropy(scores, y, reduction="none") + 50 * (
            scores.argmax(1) != y
        )

    best = torch.stack([merit(point) for point in points]).amax(0)
    assert (best > merit(points[-1]) + 1e-3).any()
    found = make(name, steps=6, step_size=0.06).perturb(net, x, y, threat)
    assert torch.allclose(merit(found), best, atol=1e-4)


@pytest.mark.parametrize("name", ["pgd", "apgd"])
def test_restarts_lose_no_row(make, make_problem, name):
    net, x, y, threat = make_problem()
    broken = []
    for restarts in (1, 5):
        torch.manual_seed(1)
        rows = make(name, steps=1, step_size=0.02, restarts=restarts).perturb(net, x, y, threat)
        broken.append(sb.predict(net, rows) != y)
    assert (broken[1] >= broken[0]).all()
    assert broken[1].sum() > broken[0].sum()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", ["fgsm", "pgd", "apgd", "deepfool"])
def test_a_saturated_softmax_stops_nothing(make, make_problem, success, name, classes):
    net, x, y, threat = make_problem(classes)
    plain = success(net, make(name).perturb(net, x, y, threat), y)
    for parameter in net[-1].parameters():
        parameter.data *= 1e4
    assert success(net, make(name).perturb(net, x, y, threat), y) > plain - 0.03


def test_apgd_checkpoints():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("classes", [2, 4])
def test_apgd_with_dlr(make, make_problem, success, classes):
    net, x, y, threat = make_problem(classes)
    dlr, scores = make("apgd", loss="dlr", steps=30), net(x)
    if classes > 2:
        assert torch.allclose(dlr.objective(y)(7 * scores + 3), dlr.objective(y)(scores), atol=1e-4)
    found, usual = (method.perturb(net, x, y, threat) for method in (dlr, make("bim")))
    assert success(net, found, y) > success(net, usual, y) - 0.03


def test_apgd_gives_the_best_point_that_it_saw(make_problem, opaque):
    net, x, y, threat = make_problem()
    loss, seen = sb.cross_entropy(y), []
    watched = opaque(lambda rows: seen.append(net(rows)) or seen[-1])
    best = sb.adaptive_ascend(watched, x, loss, threat.box(x), 30, 0.1)
    assert torch.allclose(best.loss, torch.stack([loss(z) for z in seen]).amax(0))
    assert torch.allclose(best.loss, loss(net(best.x)), atol=1e-5)


@pytest.mark.parametrize("custom", [False, True])
def test_dropping_broken_rows_breaks_the_same_rows(make_problem, custom):
    net, x, y, threat = make_problem()
    loss = (lambda z: sb.margin(y)(z)) if custom else sb.margin(y)
    full, short = (
        sb.adaptive_ascend(net, x, loss, threat.box(x), 30, 0.1, y=y, drop=drop)
        for drop in (False, True)
    )
    assert torch.equal(full.broken, short.broken)
    assert torch.equal(short.broken, sb.predict(net, short.x) != y)
    assert (short.loss < full.loss - 1e-3).any()


def test_a_penalty_and_a_repair_hold(make_problem):
    net, x, y, threat = make_problem(eps=1.0)

    def penalty(rows):
        return 10 * (rows[:, 0] - 0.3).relu()

    def repair(rows):
        return torch.cat([rows[:, :-1], rows[:, 1:2]], 1)

    best = sb.adaptive_ascend(
        net, x, sb.margin(y), threat.box(x), 30, 0.5, y=y, penalty=penalty, repair=repair
    )
    assert best.broken.float().mean() > 0.9
    assert (best.x[best.broken, 0] <= 0.3).all()
    assert torch.equal(best.x[:, -1], best.x[:, 1])


@pytest.mark.parametrize(("norm", "order", "dual"), [("linf", math.inf, 1), ("l2", 2, 2)])
def test_deepfool_crosses_a_linear_boundary_in_one_step(make, make_problem, norm, order, dual):
    net, x, y, _ = make_problem(classes=2, hidden=())
    rows = make("deepfool", steps=1, norm=norm).perturb(net, x, y, sb.Threat.around(x, math.inf))
    distance = sb.margin(y)(net(x)).abs() / (net[0].weight[1] - net[0].weight[0]).norm(dual)
    assert (sb.predict(net, rows) != y).all()
    assert torch.allclose((rows - x).norm(order, dim=1), 1.02 * (distance + 1e-4), atol=1e-5)


def test_deepfool_leaves_misclassified_rows(make, make_problem):
    net, x, y, threat = make_problem()
    assert torch.equal(make("deepfool").perturb(net, x, (y + 1) % 3, threat), x)


def test_deepfool_slides_along_the_box(make, make_problem):
    net, x, y, threat = make_problem(classes=2, hidden=(), eps=0.3)
    x = x.round()
    y = sb.predict(net, x)
    found, possible = (make(name).perturb(net, x, y, threat) for name in ("deepfool", "fgsm"))
    assert torch.equal(sb.predict(net, found), sb.predict(net, possible))


@pytest.mark.parametrize("hidden", [False, True])
def test_zoo_estimates_autograds_gradient(make, make_problem, opaque, agree, hidden):
    net, x, y, threat = make_problem()
    net, x, zoo = net.double(), x.double().requires_grad_(), make("zoo", probe=1e-6)
    (truth,) = torch.autograd.grad(sb.margin(y)(net(x)).sum(), x)
    estimate = sb.in_batches(
        opaque(net) if hidden else net,
        x,
        sb.margin(y),
        threat,
        lambda batch: zoo.estimate(batch, batch.x, torch.arange(10)),
    )
    assert agree(estimate, truth, 1e-4)


def test_zoo_needs_scores_alone_and_keeps_its_query_budget(make, make_problem, opaque, success):
    net, x, y, threat = make_problem()
    asked = []
    blind = opaque(lambda rows: asked.append(len(rows)) or net(rows).detach())
    rows = make("zoo", coordinates=6).perturb(blind, x, y, threat)
    assert sum(asked) <= len(x) * 50 * (2 * 6 + 1)
    assert success(net, rows, y) > success(net, make("fgsm").perturb(net, x, y, threat), y) - 0.03


@pytest.mark.parametrize("settings", [{"steps": 5}, {"coordinates": 1, "steps": 100}])
def test_zoos_default_step_reaches_the_budget(make, make_problem, success, settings):
    net, x, y, threat = make_problem(classes=2, hidden=())
    found, possible = (
        m.perturb(net, x, y, threat) for m in (make("zoo", **settings), make("fgsm"))
    )
    assert success(net, found, y) == pytest.approx(success(net, possible, y), abs=0.01)


def test_vni_averages_uniform_neighbours_of_the_free_columns(make, opaque):
    x, seen = torch.zeros(2000, 3), []
    detector = opaque(lambda rows: seen.append(rows.detach()) or rows)
    threat = replace(sb.Threat.around(x, 0.2), mutable=torch.tensor([True, False, True]))
    make("vni-fgsm", steps=2, samples=4, keep="last").perturb(detector, x, x[:, 0].long(), threat)
    near = torch.stack(seen[-4:])
    assert near.abs().amax((0, 1)).tolist() == pytest.approx([0.3, 0, 0.3], abs=0.01)
    assert near[..., 0].std(1).tolist() == pytest.approx([0.3 / 3**0.5] * 4, abs=0.01)
    assert (near[..., 0].corrcoef() - torch.eye(4)).abs().max() < 0.1
