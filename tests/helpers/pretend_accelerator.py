"""A device other than the CPU, on a machine that has none."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
MAY_MIX = (
    aten.copy_.default,
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)

# Each makes the host wait for the device.
WAITING = (aten._local_scalar_dense.default, aten.nonzero.default, aten._linalg_check_errors.default)


class PretendAccelerator(TorchDispatchMode):
    """Makes the meta device as strict as MPS: no float64, and no CPU tensors but scalars. Every value read is 1.

    `traffic` counts the host's waits for the device, and its copies to it.
    """

    def __init__(self, float64=False):
        super().__init__()
        self.traffic, self._float64 = Counter(), float64

    def __enter__(self):
        self._lists = _ListsToTheDevice(self.traffic).__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self._lists.__exit__(*error)
        return super().__exit__(*error)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            self.traffic["waits"] += operation in WAITING or kwargs.get("device") == torch.device("cpu")
            self.traffic["copies"] += any(not tensor.is_meta and tensor.ndim for tensor in tensors)
            if operation is aten._local_scalar_dense.default:
                return args[0].new_ones((), device="cpu").item()
            if operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            assert operation in MAY_MIX or all(t.is_meta or t.ndim == 0 for t in tensors), f"{operation} mixes devices"
        result = operation(*args, **kwargs)
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if operation is aten._to_copy.default:
            self.traffic["copies"] += result.is_meta and not args[0].is_meta
        assert self._float64 or not any(tensor.is_meta and tensor.dtype == torch.float64 for tensor in made), (
            f"{operation} makes float64"
        )
        return result


class _ListsToTheDevice(TorchFunctionMode):
    """Python's numbers and lists become tensors before the dispatcher sees them."""

    def __init__(self, traffic):
        self._traffic = traffic

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in ("tensor", "as_tensor", "new_tensor"):
            self._traffic["copies"] += result.is_meta and not torch.is_tensor(args[-1])
        elif name in ("__getitem__", "__setitem__") and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self._traffic["copies"] += any(isinstance(index, list | range) for index in indices)
        return result
