"""A pretended GPU, `cudafake:0`: CPU arithmetic under CUDA's rules. Import it before any backward pass."""

import collections
import os
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from ldct_bench.execution import devices

aten, DEVICE = torch.ops.aten, "cudafake:0"
counts = collections.Counter()  # launches, and the waits that a real GPU would impose on the host
CROSSING = {aten.copy_.default, aten._to_copy.default, aten._copy_from.default}
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
FACTORIES = (
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
    aten.linspace.default,
    aten.fft_fftfreq.default,
    aten.fft_rfftfreq.default,
)
WAITING = {
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.equal.default,
    aten._linalg_check_errors.default,
}


class Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend("cudafake", Module())


class OnGPU(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        torch._C._set_conj(self, held.is_conj())
        torch._C._set_neg(self, held.is_neg())
        self.held = held
        return self

    def data_ptr(self):
        return self.held.data_ptr()

    def new_tensor(self, data):  # torch.tensor(a list, device=DEVICE) trips an assertion in torch
        return torch.tensor(data, dtype=self.dtype).to(self.device)

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self):
        return f"OnGPU({self.held})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, *args, **kwargs or {})


def each_tensor(function, tree):
    return tree_map(lambda t: function(t) if isinstance(t, torch.Tensor) else t, tree)


def tensors_in(tree):
    return [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor)]


class Graph:
    """As a CUDA graph: it repeats the recorded operations on the same memory, with every Python value frozen."""

    recording = None

    def __init__(self):
        self.calls, self.before = [], {}

    def add(self, op, args, kwargs):
        given = each_tensor(torch.Tensor.detach, (args, kwargs))
        for storage in (t.untyped_storage() for t in tensors_in(given)):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = (storage, storage.clone())
        result = op(*args, **kwargs)
        made = tensors_in(each_tensor(torch.Tensor.detach, result))
        fresh = [t.untyped_storage().data_ptr() not in self.before for t in made]
        if not (op.is_view or torch.Tag.inplace_view in op.tags):
            self.calls.append((op, *given, made, fresh))
        return result

    @contextmanager
    def capture(self, stream):
        """Recording changes nothing, and may not wait."""
        waits, Graph.recording = counts["waits"], self
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            Graph.recording = None
        assert counts["waits"] == waits, "operation not permitted when stream is capturing"
        for storage, content in self.before.values():
            storage.copy_(content)

    @torch.no_grad()
    def replay(self):
        counts.update(["launches", "replays"])
        for op, args, kwargs, made, fresh in self.calls:
            for old, new, is_fresh in zip(made, tensors_in(op(*args, **kwargs)), fresh, strict=True):
                if is_fresh:
                    old.copy_(new)


def run(op, *args, **kwargs):
    checked = (args[0], args[2:]) if op in INDEXING else (args, kwargs)  # CUDA takes indices from the host
    host = [t for t in tree_leaves(checked) if isinstance(t, torch.Tensor) and not isinstance(t, OnGPU)]
    written = op._schema.is_mutable and any(t is args[0] for t in host)
    if op not in CROSSING and (written or any(t.ndim for t in host)):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found 'cpu', in {op}")
    if op._schema.name.startswith("aten::_fused_adam"):  # ForeachUtils.h, check_fast_path_restrictions
        for some in zip(*args[:4], strict=True):
            assert (
                len({(t.dtype, *(s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1)) for t in some}) == 1
            ), "layouts"
    leaving = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    indices = [t for t in args[1] if t is not None] if op in INDEXING else []
    is_asynchronous = kwargs.get("non_blocking") or (op in CROSSING and args[2:] == (True,))
    counts["float64"] += any(t.dtype in (torch.float64, torch.complex128) for t in tensors_in(args) if not t.is_cpu)
    counts["launches"] += not (op.is_view or "empty" in op.__name__)
    counts["waits"] += bool(
        op in WAITING
        or (op in CROSSING and (leaving or (host and not is_asynchronous)))
        or any(t.dtype == torch.bool or t.is_cpu for t in indices)
    )
    if op is aten._copy_from.default:
        op, args = aten.copy_.default, (args[1], args[0])
    known = {id(getattr(t, "held", t)): t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)}
    args, kwargs = tree_map(lambda t: t.held if isinstance(t, OnGPU) else t, (args, kwargs))
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Negative, False),
    ):
        kwargs |= {"device": torch.device("cpu")} if "device" in kwargs else {}
        result = Graph.recording.add(op, args, kwargs) if Graph.recording else op(*args, **kwargs)

    def wrapped(t):
        if not isinstance(t, torch.Tensor) or leaving:
            return t
        if not (op._schema.is_mutable and id(t) in known):
            return OnGPU(t)
        if torch.Tag.inplace_view in op.tags:  # such as squeeze_
            with torch.utils._mode_utils.no_dispatch():
                known[id(t)].as_strided_(t.shape, t.stride(), t.storage_offset())
        assert known[id(t)].shape == t.shape, f"{op} resizes in place: add its factory to FACTORIES"
        return known[id(t)]

    return tree_map(wrapped, result)


_all, _autocast, _aten = (torch.library.Library(name, "IMPL") for name in ("_", "_", "aten"))
_all.fallback(run, "PrivateUse1")
for _op in FACTORIES:
    _aten.impl(_op, partial(run, _op), "PrivateUse1")
_autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


def _in_bfloat16(op):
    def cast(*args):
        with torch.autocast("cudafake", enabled=False):  # rounded as CUDA rounds, and summed in float32
            return op(*tree_map(lambda t: t.bfloat16().float() if isinstance(t, torch.Tensor) else t, args)).bfloat16()

    return cast


for _op in (aten.conv2d.default, aten.conv_transpose2d.input, aten.linear.default):
    _aten.impl(_op, _in_bfloat16(_op), "AutocastPrivateUse1")


def install():
    """Makes ldct-bench take it for `--device cuda`, in this process and in those that it starts."""
    os.environ["LDCT_TEST_FAKE_GPU"] = "1"
    devices.listed_devices = lambda names, _: ["cpu" if names == "cpu" else DEVICE]
    torch.cuda.set_device, torch.cuda.get_device_name = lambda _: None, lambda _: "Pretended GPU"
    torch.cuda.get_device_capability, torch.cuda.max_memory_allocated = lambda _: (9, 0), lambda _: 1e6 * bool(counts)
    torch.cuda.CUDAGraph, torch.cuda.graph, torch.cuda.stream = Graph, Graph.capture, nullcontext
    torch.cuda.Stream, torch.cuda.synchronize = lambda _: None, lambda _: None
    torch.cuda.mem_get_info, torch.Tensor.pin_memory = lambda _: (80e9, 80e9), lambda tensor: tensor
