"""What to write in place of PyTorch's spellings. The table gives the errors and docs/porting.md."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, NoReturn, cast

from minigrad.autograd.op import F

# PyTorch's code -> ours, or advice that ends in a full stop. `x` is a Tensor, and `F` is
# nn.functional. A line for `x.name` also answers `mg.name`.
SPELLINGS = {
    "Making tensors": {
        "torch.tensor(a), torch.as_tensor(a), torch.from_numpy(a)": "mg.Tensor(a)",
        "torch.FloatTensor(a)": 'mg.Tensor(a, dtype="float32")',
        "torch.LongTensor(a)": "mg.Tensor(a, dtype=int)",
        "torch.zeros(2, 3)": 'mg.zeros((2, 3), "float32")',
        "torch.empty(2, 3), torch.empty_like(x)": "Use `mg.zeros` or `mg.zeros_like`.",
        "x.new_zeros(3)": "mg.zeros(3, x.dtype)",
        "x.new_ones(3)": "mg.ones(3, x.dtype)",
        "torch.randperm(n)": "Use `mg.permutation(n)`.",
        "torch.multinomial(p, 1)": "Use `mg.categorical(mg.log(p))`, which takes logits.",
        "torch.bernoulli(p)": "Use `mg.rand_like(p) < p`.",
        "x.clone()": "x.copy()",
        "x.contiguous(), x.cpu()": "x",
        "x.requires_grad_()": "Assign `x.requires_grad = True`.",
    },
    "Types and devices": {
        "x.float()": 'x.astype("float32")',
        "x.double()": 'x.astype("float64")',
        "x.half()": 'x.astype("float16")',
        "x.long()": 'x.astype("int64")',
        "x.int()": 'x.astype("int32")',
        "x.bool()": "x.astype(bool)",
        "x.type(y.dtype), x.type_as(y)": "x.astype(y.dtype)",
        "torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8": (
            'A dtype is NumPy\'s, such as `"float32"` or `np.int64`.'
        ),
        "x.to(device), x.cuda(), x.device, device=": (
            "Leave the device out: there is only the CPU. For a dtype use `x.astype(dtype)`."
        ),
        "model.to(device), model.cuda(), model.cpu()": "Leave it out: there is only the CPU.",
        "model.float(), model.double(), model.half()": "Make each layer with `dtype=`.",
    },
    "Shapes": {
        "x.size(0)": "x.shape[0]",
        "x.numel()": "x.size",
        "x.dim()": "x.ndim",
        "x.view(1, -1)": "x.reshape(1, -1)",
        "x.view_as(y), x.reshape_as(y)": "x.reshape(y.shape)",
        "x.unsqueeze(1)": "mg.expand_dims(x, 1)",
        "torch.flatten(x, 1)": "x.flatten(1)",
        "x.t()": "x.T",
        "x.transpose(0, 1)": "x.swapaxes(0, 1)",
        "x.permute(1, 0)": "x.transpose(1, 0)",
        "x.expand(3, 2, 2)": "mg.broadcast_to(x, (3, 2, 2))",
        "x.expand_as(y)": "mg.broadcast_to(x, y.shape)",
        "x.repeat_interleave(2, 0)": "mg.repeat(x, 2, 0)",
        "torch.cat([x, y], 1), torch.concat([x, y], 1)": "mg.concatenate([x, y], 1)",
        "x.chunk(2, 1)": "mg.split(x, 2, 1)",
        "x.split(size)": "Use `mg.split`, which takes the number of pieces or the places to cut.",
        "x.unbind(0)": "tuple(x)",
    },
    "Computing": {
        "dim=, dims=": "axis=",
        "dim0=, dim1=": "Use `swapaxes(a, b)`.",
        "keepdim=": "keepdims=",
        "unbiased=, correction=": "Pass `ddof=1` to divide by n - 1, as PyTorch does by default.",
        "descending=": "Reverse the result with `mg.flip`.",
        "x.exp()": "mg.exp(x)",
        "x.softmax(1)": "mg.softmax(x, 1)",
        "x.where(mask, y)": "mg.where(mask, x, y)",
        "x.sub(y)": "x - y",
        "x.mul(y)": "x * y",
        "x.div(y)": "x / y",
        "x.neg()": "-x",
        "x.pow(2)": "x ** 2",
        "x.rsqrt()": "x ** -0.5",
        "x.eq(y)": "x == y",
        "x.ne(y)": "x != y",
        "x.gt(y)": "x > y",
        "x.lt(y)": "x < y",
        "x.equal(y)": "np.array_equal(x, y)",
        "torch.allclose(x, y)": "np.allclose(x, y)",
        "x.mm(y), x[None].bmm(y[None])[0]": "x @ y",
        "x.norm()": "mg.linalg.norm(x)",
        "x.clamp(2, 4)": "x.clip(2, 4)",
        "x.topk(1)": "mg.top_k(x, 1)",
        "x.gather(1, index)": "mg.take_along_axis(x, index, 1)",
        "x.index_select(0, index[0])": "mg.take(x, index[0], 0)",
        "x.nonzero()": "mg.where(x != 0)",
        "x.masked_fill(mask, 0)": "mg.where(mask, 0, x)",
    },
    "Writing in place": {
        "x.add_(y), x.sub_(y), x.mul_(y), x.div_(y)": "Use `x += y`, `x -= y` and so on.",
        "x.copy_(y), x.fill_(y), x.zero_(), x.clamp_(a, b)": "Assign the values: `x[...] = y`.",
        "x.masked_fill_(mask, y), x.scatter_(1, index, y)": "Assign by index, as in `x[mask] = y`.",
        "x.normal_(), x.uniform_()": "Use `nn.init.normal_(x)` or `nn.init.uniform_(x)`.",
    },
    "Layers and the rest": {
        "nn.Mish, F.mish": "Compute `x * mg.tanh(mg.softplus(x))`.",
        "nn.Hardtanh, F.hardtanh": "Use `x.clip(-1, 1)`.",
        "nn.LogSigmoid, F.logsigmoid": "Compute `-mg.softplus(-x)`.",
        "nn.ZeroPad2d, nn.ConstantPad2d, nn.ReflectionPad2d, nn.ReplicationPad2d": (
            "Use `F.pad`, or the `padding_mode` of a convolution."
        ),
        "nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d, F.upsample": (
            "Use `nn.Upsample` or `F.interpolate`."
        ),
        "nn.InstanceNorm1d, nn.InstanceNorm3d": "Use `nn.GroupNorm(C, C, affine=False)`.",
        "nn.Dropout1d": "Use `nn.Dropout2d`, which also takes (N, C, L).",
        "nn.AdaptiveMaxPool1d": "Use `F.adaptive_max_pool2d(x[:, :, None], (1, size))[:, :, 0]`.",
        "nn.CosineSimilarity": "Use `F.cosine_similarity`.",
        "nn.EmbeddingBag": "Use `nn.Embedding`, and take the mean over the bag.",
        "nn.LazyLinear, nn.LazyConv2d": "Give the input's size to `nn.Linear` or `nn.Conv2d`.",
        "nn.utils.rnn": "Sequences cannot be packed. Pad their ends, and use `ignore_index`.",
        "nn.DataParallel": "Leave it out: there is only the CPU.",
        "x.register_hook(f), model.register_full_backward_hook(f)": (
            "There are no backward hooks. Call `x.retain_grad()`, and read `x.grad` afterwards."
        ),
        "torch.inference_mode()": "Use `mg.no_grad()`.",
        "torch.compile(model)": "Use `mg.jit` on the whole training step.",
        "torch.utils": "Data sets and loaders are in `mg.data`.",
        "torch.autograd.Function": "Write the op with `@mg.op`.",
    },
}

# Functions here that are methods too in PyTorch.
METHODS = """abs add arccos arcsin arctan broadcast_to ceil cos cosh diag expm1 flip floor isfinite
    isinf isnan log log10 log1p log2 log_softmax logical_and logical_not logical_or logsumexp matmul
    maximum minimum outer reciprocal relu roll sigmoid sign sin sinh sqrt square tan tanh tile tril
    triu"""


def alternatives(theirs: str) -> list[str]:
    """The spellings in one key of the table."""
    return re.split(r", (?=x[.\[]|(?:torch|model|nn|F)\.|\w+=)", theirs)


@functools.cache
def _hints() -> dict[str, str]:
    """The hint for each keyword, such as "dim=", and each attribute, such as "x.view"."""
    hints = {f"x.{f}": f"For x.{f}(...) write mg.{f}(x, ...)." for f in METHODS.split()}
    for section in SPELLINGS.values():
        for key, ours in section.items():
            for theirs in alternatives(key):
                place = re.sub(r"\[.*?\]|\(.*", "", theirs)
                lead = "Write" if place.endswith("=") else f"For {theirs} write"
                hints[place] = ours if ours.endswith(".") else f"{lead} {ours}."
                if place.startswith("x."):
                    hints[f"torch.{place[2:]}"] = hints[place]
    return hints


def raise_hint(error: TypeError, keywords: Iterable[str]) -> None:
    """If `error` is about one of PyTorch's keywords, raise it with what to write."""
    for keyword in keywords:
        if f"unexpected keyword argument '{keyword}'" in str(error) and f"{keyword}=" in _hints():
            raise TypeError(f"{str(error).rstrip('.')}. {_hints()[f'{keyword}=']}") from None


def explained(function: F) -> F:
    """`function`, with hints for PyTorch's keywords, and for sizes that are not in a tuple."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            name, first = function.__name__, next(iter(inspect.signature(function).parameters), "")
            if first == "shape" and len(args) > 1 and all(isinstance(n, Integral) for n in args):
                message = f"{name}: give the shape as one tuple, as in {name}({args})."
                raise TypeError(message) from None
            raise_hint(error, kwargs)
            raise

    return cast(F, call)


def explain_functions(namespace: dict[str, Any]) -> None:
    """Put `explained` round the array functions that a public module has imported."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and value.__module__.startswith("minigrad.ops."):
            namespace[name] = explained(value)
            namespace[name].__module__ = namespace["__name__"]  # where pickle looks for it


def missing(module: str, owner: str, name: str, otherwise: str = "") -> AttributeError:
    """The error for a name that a module lacks. The table knows the module as `owner`."""
    hint = _hints().get(f"{owner}.{name}", otherwise)
    return AttributeError(f"module {module!r} has no attribute {name!r}. {hint}".rstrip())


def lacking(module: str, owner: str, otherwise: str = "") -> Callable[[str], NoReturn]:
    """A module's `__getattr__` that raises `missing`."""

    def refuse(name: str) -> NoReturn:
        raise missing(module, owner, name, otherwise)

    return refuse


class _Absent:
    """An attribute that only PyTorch has. A `__getattr__` would slow down reading all others."""

    def __init__(self, kind: Any, name: str, hint: str) -> None:
        self.kind, self.name, self.hint = kind, name, hint

    def __get__(self, instance: object, owner: type) -> Any:
        subject: Any = owner if instance is None else instance
        later_bases = super(self.kind, subject)  # a subclass may take it from a mixin
        if hasattr(later_bases, self.name):
            return getattr(later_bases, self.name)
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self.name!r}. {self.hint}"
        )

    def __repr__(self) -> str:
        return f"<Not in minigrad. {self.hint}>"


def explain_attributes(kind: Any, owner: str) -> None:
    """Give a class the errors of `owner`'s lines in the table. An instance's `dir` omits them."""
    hints = {place.removeprefix(f"{owner}."): hint for place, hint in _hints().items()}
    for name, hint in hints.items():
        if name.isidentifier() and not hasattr(kind, name):
            setattr(kind, name, _Absent(kind, name, hint))

    def present(self: object) -> list[str]:
        names = object.__dir__(self)
        return [n for n in names if not isinstance(inspect.getattr_static(self, n, 0), _Absent)]

    kind.__dir__ = present
