"""PGD-AT and TRADES beside a torchattacks loop and ART's trainers.

    SAGE_BENCH_DATA=DIR python -m benchmarks.training [--device cuda]

torchattacks knows only rows in [0, 1] whose every column moves, so all three train on UNSW-NB15
scaled that way, from the same weights, with the same batches, steps, optimiser and epochs.
"""

import argparse
import io
import logging
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
import torchattacks
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainer, AdversarialTrainerTRADESPyTorch
from art.estimators.classification import PyTorchClassifier
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

import sage_bench as sb
from benchmarks import common
from sage_builtin.defenses import sage_defenses
from sage_builtin.models.mlp import MLP

EPS, STEPS, STEP_SIZE, BETA, BATCH, EPOCHS = 0.03, 10, 0.0075, 6.0, 512, 3
CASES = {
    "paper's net": (False, [50, 30, 20], 57_344),
    "ten classes": (True, [50, 30, 20], 57_344),
    "wide net": (False, [512, 256, 128], 4096),
}
"""Whether there are many classes, the hidden widths, and the training rows used on a CPU."""


def unit_task(case: str, device: str) -> tuple[sb.Task, sb.Rows]:
    """A task on rows in [0, 1], and test rows. It is too short for any epoch to be validated."""
    many_classes, hidden, rows = CASES[case]
    data = common.unsw(many_classes)
    frames = [pd.DataFrame(part.x.numpy()).rename(columns=str) for part in (data.train, data.test)]
    space = sb.Space.fit(frames[0], list(frames[0]), scaling="min-max")
    train, test = (
        sb.Rows(torch.from_numpy(space.encode(frame)).clamp(0, 1), part.y, part.source).to(device)
        for frame, part in zip(frames, (data.train, data.test), strict=True)
    )
    common.seed()
    train = train[torch.randperm(len(train))[: rows if device == "cpu" else 57_344]]
    model = MLP(hidden=hidden, epochs=EPOCHS, batch_size=BATCH)
    return sb.Task(train, train[:BATCH], data.classes, data.benign, space, model), test


def ours(method: str, task: sb.Task) -> nn.Module:
    return sage_defenses()[method](eps=EPS, steps=STEPS, step_size=STEP_SIZE).fit(task)


def torchattacks_loop(method: str, task: sb.Task) -> nn.Module:
    net = task.new_model()
    optimiser = torch.optim.Adam(net.parameters(), task.model.learning_rate)
    kind = torchattacks.TPGD if method == "trades" else torchattacks.PGD
    attack = kind(net, eps=EPS, alpha=STEP_SIZE, steps=STEPS)
    for _ in range(task.model.epochs):
        for index in torch.randperm(len(task.train), device=task.device).split(BATCH):
            x, y = task.train.x[index], task.train.y[index]
            attacked = net(attack(x, y))
            if method == "trades":
                clean = net(x)
                logs = attacked.log_softmax(1), clean.log_softmax(1)
                change = kl_div(*logs, reduction="batchmean", log_target=True)
                loss = cross_entropy(clean, y) + BETA * change
            else:
                loss = cross_entropy(attacked, y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return net


def art_trainer(method: str, task: sb.Task) -> nn.Module:
    net = task.new_model()
    classifier = PyTorchClassifier(
        net,
        nn.CrossEntropyLoss(),
        (task.space.width,),
        len(task.classes),
        torch.optim.Adam(net.parameters(), task.model.learning_rate),
        clip_values=(0, 1),
        device_type="cpu" if task.device.type == "cpu" else "gpu",
    )
    attack = ProjectedGradientDescent(
        classifier,
        eps=EPS,
        eps_step=STEP_SIZE,
        max_iter=STEPS,
        num_random_init=1,
        batch_size=BATCH,  # its default of 32 is far slower
        verbose=False,
    )
    if method == "trades":
        trainer = AdversarialTrainerTRADESPyTorch(classifier, attack, BETA)
    else:
        trainer = AdversarialTrainer(classifier, attack, ratio=1.0)
    y = nn.functional.one_hot(task.train.y, len(task.classes)).float().cpu().numpy()
    with redirect_stderr(io.StringIO()):  # its progress bars have no switch
        trainer.fit(task.train.x.cpu().numpy(), y, batch_size=BATCH, nb_epochs=task.model.epochs)
    return net


def robust_accuracy(net: nn.Module, task: sb.Task, test: sb.Rows) -> float:
    """The share of test rows that are right before and after 20 steps of PGD."""
    box = task.threat(EPS).box(test.x)
    attacked = sb.ascend(net.eval(), box.sample(), sb.margin(test.y), box, 20, STEP_SIZE)
    right = (sb.predict(net, test.x) == test.y) & (sb.predict(net, attacked) == test.y)
    return right.float().mean().item()


def main(device: str = "cpu") -> None:
    logging.getLogger("art").setLevel(logging.ERROR)
    trainers: dict[str, Callable] = {"ours": ours, "torchattacks": torchattacks_loop}
    if device == "cpu":
        trainers["ART"] = art_trainer
    rows = []
    for case in CASES:
        task, test = unit_task(case, device)
        for method in ("pgd-at", "trades"):
            works = [partial(train, method, task) for train in trainers.values()]
            runs = common.race(works, 2)
            own, short = runs[0][0], replace(task, train=task.train[: 8 * BATCH])
            share = common.product_share(partial(ours, method, short)) if device == "cpu" else None
            rows.append(
                [
                    case,
                    method,
                    f"{EPOCHS * len(task.train) / own:,.0f}",
                    *(f"{seconds / own:.1f}x" for seconds, _ in runs[1:]),
                    f"{share:.0%}" if share else "",
                    " / ".join(f"{100 * robust_accuracy(net, task, test):.1f}" for _, net in runs),
                ]
            )
    peers = [f"Over {name}" for name in list(trainers)[1:]]
    robust = f"Robust % ({' / '.join(trainers)})"
    columns = ["Case", "Method", "Our rows/s", *peers, "Our time in products", robust]
    place = "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    note = f"{EPOCHS} epochs on {place}, batches of {BATCH}, {STEPS} steps at epsilon {EPS}."
    common.show("Adversarial training", columns, rows, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    main(parser.parse_args().device)
