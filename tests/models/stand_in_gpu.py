"""A device that computes on the CPU, but is as strict as a GPU about where tensors are.

It finds a tensor that was left behind, or handed to NumPy. It says nothing about CUDA itself.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
_MOVES = {torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        made.values_here = values
        return made

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin

    def tolist(self):
        return self.values_here.tolist()


class StandInGpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = set()
        """The names of those that ran on the device."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if any(isinstance(each, Remote) for each in tree_leaves(arguments)):
            self.operations.add(operation.overloadpacket.__name__)
        return _run(operation, arguments, options or {})


def _run(operation, arguments, options):
    tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each)]
    remote = {id(each.values_here): each for each in tensors if isinstance(each, Remote)}
    left_behind = [each for each in tensors if not isinstance(each, Remote) and each.ndim]
    # A GPU does take indices from the CPU.
    if remote and left_behind and operation not in {*_MOVES, torch.ops.aten.index.Tensor}:
        raise RuntimeError(f"{operation} was given tensors on two devices")
    there = options["device"] == DEVICE if options.get("device") else bool(remote)
    if options.get("device"):
        options = options | {"device": torch.device("cpu")}
    arguments, options = tree_map_only(Remote, lambda each: each.values_here, (arguments, options))
    result = operation(*arguments, **options)
    if not there or (operation == torch.ops.aten.copy_.default and id(result) not in remote):
        return result
    in_place = remote if operation._schema.is_mutable else {}
    return tree_map_only(
        torch.Tensor,
        lambda each: in_place[id(each)] if id(each) in in_place else Remote(each),
        result,
    )
