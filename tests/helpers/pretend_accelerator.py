"""A device other than the CPU, on a machine that has none."""

import torch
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


class PretendAccelerator(TorchDispatchMode):
    """Makes the meta device as strict as MPS: no float64, and no CPU tensors but scalars. Every value read is 1."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            if operation is aten._local_scalar_dense.default:
                return args[0].new_ones((), device="cpu").item()
            if operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
            assert operation in MAY_MIX or all(t.is_meta or t.ndim == 0 for t in tensors), f"{operation} mixes devices"
        result = operation(*args, **kwargs)
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        assert not any(tensor.is_meta and tensor.dtype == torch.float64 for tensor in made), (
            f"{operation} makes float64"
        )
        return result
