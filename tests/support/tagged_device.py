"""A second device for tests without a GPU. It computes on the CPU, and refuses what CUDA would refuse."""

import sys

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

TAGGED_DEVICE = torch.device("cpu", 1)
_CROSS_DEVICE_OPERATIONS = {"copy_", "__set__", "new_tensor", "backward", "_has_compatible_shallow_copy_type"}
_SYNCHRONISING_OPERATIONS = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"}


def is_tagged(tensor):
    return getattr(tensor.untyped_storage(), "is_tagged", False)


class TaggedDeviceMode(TorchFunctionMode):
    """Tags the storage of each tensor on `TAGGED_DEVICE`. Only calls from lensrecon are checked."""

    def __init__(self):
        super().__init__()
        self.tagged_operations = set()
        self.synchronisations = []
        """The functions that made the host wait for the device."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ is Tensor.device:
            return TAGGED_DEVICE if is_tagged(arguments[0]) else torch.device("cpu")
        if name == "__get__" and function.__self__ is Tensor.is_cpu:
            return not is_tagged(arguments[0])
        if name in _SYNCHRONISING_OPERATIONS and is_tagged(arguments[0]):
            self.synchronisations.append(sys._getframe(1).f_code.co_qualname)
        leaves = tree_leaves((arguments, keywords))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        is_result_tagged = any(map(is_tagged, tensors))
        if devices or name == "cpu":
            is_result_tagged = TAGGED_DEVICE in devices
        elif name == "to":
            is_result_tagged = is_tagged(tensors[-1])
        elif name in _CROSS_DEVICE_OPERATIONS:
            is_result_tagged = is_tagged(tensors[0])
        elif is_result_tagged:
            self._check_operands(name, tensors, keywords)
        result = function(*arguments, **keywords)
        is_transfer = name in ("to", "cpu", "as_tensor", "asarray") and tensors
        if (is_transfer and is_tagged(result) != is_result_tagged) or (name == "as_tensor" and not tensors):
            result = result.clone()
        if is_result_tagged:
            for leaf in tree_leaves(result):
                if isinstance(leaf, Tensor):
                    leaf.untyped_storage().is_tagged = True
        return result

    def _check_operands(self, name, tensors, keywords):
        caller = sys._getframe(2).f_code
        if "/lensrecon/" not in caller.co_filename.replace("\\", "/") or caller.co_name == "backward":
            return
        self.tagged_operations.add(caller.co_qualname)
        assert name not in ("numpy", "__array__") or keywords.get("force"), "NumPy cannot read a GPU tensor"
        if name in ("__getitem__", "__setitem__"):  # Indices may be on the host.
            tensors = tensors[:1] + [tensor for tensor in tensors[1:] if tensor.is_floating_point()]
        assert all(is_tagged(tensor) or tensor.ndim == 0 for tensor in tensors), f"{name} mixes devices"
