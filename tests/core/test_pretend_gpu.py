"""`--device cuda` without a GPU: CPU tensors that pass for CUDA's, and are held to CUDA's rules.

This takes the branches that a GPU takes, and finds tensors and generators on the wrong device and
waits for the host in a recorded step. It runs no CUDA kernel and records no graph.
"""

import copyreg

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import sage_bench as sb
from sage_bench.plugins.registry import Registry

ANSWERS = {"device": torch.device("cuda:0"), "is_cuda": True, "is_cpu": False}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "unique", "bincount", "masked_select", "repeat_interleave"}


def tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def placed(value, gpu):
    for tensor in tensors(value) if gpu else ():
        tensor.untyped_storage().on_gpu = True
    return value


def restored(cells, gpu):
    return torch.tensor(cells, device="cuda" if gpu else "cpu")


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = "cuda" in str(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class PretendGpu(TorchFunctionMode):
    recording = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            field = getattr(function.__self__, "__name__", "")
            if field in ANSWERS and on_gpu(args[0]):
                return ANSWERS[field]
            return placed(function(*args), on_gpu(args[0]))
        if name in ("to", "cpu"):
            return self.move(name, *args, **kwargs)
        if name == "grad":
            found = function(*args, **kwargs)
            return tuple(map(placed, found, map(on_gpu, tensors(args[1]))))
        given = tensors([args, *kwargs.values()])
        gpu = any(map(on_gpu, given))
        if name in ("__getitem__", "__setitem__"):
            masked = any(index.dtype == torch.bool for index in tensors(args[1]))
            assert not (self.recording and masked), "a mask waits for the host"
            if on_gpu(args[0]) and not self.recording:
                given = tensors([args[0], *args[2:]])  # indices may come from the CPU
        if gpu and name not in MAY_MIX:
            assert all(on_gpu(t) or not t.ndim for t in given), f"{name} mixes devices"
            assert name not in ("numpy", "__array__"), "NumPy cannot read a GPU"
            assert not (self.recording and name in WAITS), f"{name} waits for the host"
        if (device := kwargs.get("device")) and str(device) != "meta":
            gpu, kwargs["device"] = "cuda" in str(device), "cpu"
            if name in ("tensor", "as_tensor"):
                return self.move("to", function(*args, **kwargs), device)
        if generator := kwargs.get("generator"):
            assert generator.on_gpu == gpu, f"{name} has a generator of the other device"
        assert gpu or not (self.recording and name.startswith("rand")), "a graph repeats this draw"
        return placed(function(*args, **kwargs), gpu and name not in MAY_MIX)

    def move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args or ["cpu"] * (name == "cpu"), **kwargs)
        if tensors(args):
            gpu = on_gpu(args[0])
        else:
            gpu = device.type == "cuda" if device else on_gpu(tensor)
        crosses = gpu != on_gpu(tensor)
        assert not (self.recording and crosses), "a copy between devices waits for the host"
        return placed(tensor.to(dtype or tensor.dtype, copy=copy or crosses), gpu)

    def replayed(self, step):
        def record(x, y):
            self.recording = True
            try:
                return step(x, y)
            finally:
                self.recording = False

        return record


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    def pickled(tensor):
        return restored, (tensor.detach().cpu().numpy(), tensor.is_cuda)

    monkeypatch.setenv("SAGE_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("sage_bench.engine.runner.pick_device", str)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "pretend")
    monkeypatch.setattr("torch.Generator", Generator)
    monkeypatch.setitem(copyreg.dispatch_table, Tensor, pickled)
    with PretendGpu() as mode:
        monkeypatch.setattr("sage_bench.models.training.Replayed", mode.replayed)
        yield mode


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: x[1:].numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.uniform_(generator=torch.Generator()),
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: torch.tensor([1.0], device=x.device),
    ],
)
def test_it_objects_where_a_gpu_would(gpu, fault):
    x = torch.ones(3).to("cuda")
    with pytest.raises(AssertionError):
        gpu.replayed(lambda x, y: fault(x))(x, None)


BRIEF = {"steps": 2, "rounds": 1, "trees": 2, "samples": 2, "draws": 2, "epochs": 1, "ramps": 30}
BRIEF |= {"constraints": 20, "coordinates": 2, "retries": 1}


def built_in(kind):
    """Every native method of a kind that needs no file, with little effort."""
    return [
        {"use": name} | {key: BRIEF[key] for key in BRIEF if key in method.cls.model_fields}
        for name, method in Registry().methods[kind].items()
        if method.cls.__module__.startswith(f"sage_builtin.{kind}") and name != "model"
    ]


@pytest.mark.filterwarnings("ignore:.*(GPU|Device is changed)")  # XGBoost falls back to the CPU
def test_every_track_and_method_keeps_to_its_device(gpu, cli, tmp_path):
    effort = dict.fromkeys(["steps", "restarts", "targets", "queries", "updates"], 1)
    chooser = {"name": "chooser", "use": "best-static", "strategy": "uniform-random", "budget": 0.5}
    suite = {
        "datasets": [{"use": "synthetic", "rows": 400, "target": "many-class"}],
        # That one moves no row of a net. The battery runs it on the trees.
        "attacks": [entry for entry in built_in("attacks") if entry["use"] != "branch-and-bound"],
        "defenses": built_in("defenses"),
        "selectors": [*built_in("selectors"), chooser],
        "portfolio": ["pgd-at", "gaussian-noise"],
        "model": {
            "hidden": [8],
            "batch_size": 100,
            "learning_rate": 0.05,
            "min_steps": 0,
            "epochs": 3,
        },
        "tracks": {
            "transfer": {"test_eps": [0.3]},
            "worst-case": effort
            | {"eps": [0.3], "max_rows": 12, "draws": 2, "selectors": ["xgboost"]},
            "evasion": {"max_rows": 12, "queries": 1, "selectors": ["xgboost", "random"]},
        },
    }
    results = sb.run(suite, device="cuda", out=tmp_path / "run")
    assert [f"{failure.name}: {failure.error}" for failure in results.failures] == []
    assert {record.track for record in results.records} == set(suite["tracks"])
    for system in "certified", "competence":
        done = cli("export", tmp_path / "run", "--system", system, "--out", tmp_path / system)
        assert done.status == 0, done.err


@pytest.mark.parametrize("name", ["trades", "rgan", "certified"])
def test_training_against_the_sender_keeps_to_its_device_and_is_not_recorded(gpu, name):
    data = sb.load_dataset("synthetic", rows=300, device="cuda", model={"epochs": 1})
    assert next(sb.train(name, data, threat=["small", "large"]).parameters()).is_cuda
