"""torch.compile on emulated GPUs, where Inductor's Triton kernels cannot run."""

from __future__ import annotations

from typing import Any

import torch


def compile_cuda_graphs_without_triton() -> None:
    """Dynamo and AOTAutograd still trace a graph that has CUDA tensors. ATen then runs its ops."""
    wrapper: Any = torch._TorchCompileInductorWrapper
    with_inductor = wrapper.__call__

    def compile_graph(self: Any, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        from torch._dynamo import lookup_backend
        from torch.utils._pytree import tree_leaves

        values = tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
        if any(getattr(value, "is_cuda", False) for value in [*inputs, *values]):
            return lookup_backend("aot_eager")(graph, inputs)
        return with_inductor(self, graph, inputs, **options)

    wrapper.__call__ = compile_graph
