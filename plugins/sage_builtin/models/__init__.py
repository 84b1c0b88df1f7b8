"""The built-in models."""

import sage_bench as sb
from sage_builtin.models.mlp import MLP
from sage_builtin.models.resnet import ResNet


@sb.hookimpl
def sage_models() -> dict[str, type[sb.Model]]:
    return {"mlp": MLP, "resnet": ResNet}
