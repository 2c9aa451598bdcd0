"""What each kernel means: the one interface that the reference, NumPy and Numba sets implement."""

from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from minigrad.kernels.window import Ints, Window

Array = NDArray[Any]
Limits = tuple[float, float]  # (low, high)


class AdamStep(NamedTuple):
    """The numbers of one step, with the bias corrections folded into `rate` and `eps`."""

    beta1: float
    beta2: float
    rate: float
    eps: float
    shrink: float  # decoupled weight decay, as a factor


class Kernels(Protocol):
    """A set of kernels. Each set is a package with these functions.

    Images are channels-last, (N, *spatial, C); weights are (*taps, C / groups, O); masks are bool,
    (N, *out). Arguments have been checked and share one dtype. They may be strided or read-only,
    and are never written; results are new arrays.

    In the kernels of batch norm, `x` and `grad` are matrices with a column per channel. Values per
    channel are float64, so that a large mean does not swallow a small spread.
    """

    def contiguous(self, array: Array) -> Array:
        """`array`, or a copy that this set reads faster: worth it if several kernels read it."""

    def conv(
        self,
        x: Array,
        weight: Array,
        bias: Array | None,
        window: Window,
        groups: int,
        mask: Array | None,
        limits: Limits | None,
    ) -> Array:
        """Correlate, add the bias, clamp to `limits`. Where the mask is false the result is zero.

        An output depends on the cells in its window and on no others, not even through rounding.
        """

    def conv_grad_input(
        self, grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
    ) -> Array:
        """Send each output's gradient back to the cells that it read."""

    def conv_grad_weight(
        self, grad: Array, x: Array, window: Window, groups: int, mask: Array | None
    ) -> Array:
        """Give each tap the products of the cells that it read and their outputs' gradients."""

    def pools_planes(self, window: Window) -> bool:
        """Whether channels-first memory is best pooled in place, as many images of one channel."""

    def max_pool(self, x: Array, window: Window) -> tuple[Array, Array]:
        """Each window's first maximum or first NaN, and the row-major number of the winning tap."""

    def max_pool_grad(self, grad: Array, winners: Array, window: Window) -> Array:
        """Send each output's gradient to the cell that won."""

    def max_pool_pick(self, x: Array, winners: Array, window: Window) -> Array:
        """Read `x` at the cells that won: the transpose of `max_pool_grad`, and so its gradient."""

    def avg_pool(self, x: Array, window: Window, divisor: Array) -> Array:
        """Each window's sum over its entry of `divisor`, which has the shape `window.out_shape`."""

    def avg_pool_grad(self, grad: Array, window: Window, divisor: Array) -> Array:
        """Share each output's gradient among the cells of its window."""

    def argwhere(self, condition: Array) -> Array:
        """The int64 coordinates of the true cells of a bool array: (count, rank), row by row."""

    def matmul(self, a: Array, b: Array, bias: Array | None = None) -> Array:
        """`a @ b + bias`, for two matrices or two stacks of one shape. Long sums do not drift."""

    def column_sums(self, x: Array) -> Array:
        """`x.sum(axis=0)` of a matrix, without the drift of a long float32 sum."""

    def clamp(self, x: Array, limits: Limits) -> Array:
        """`x`, of any shape, held between the limits. NaN passes through."""

    def clamp_grad(self, grad: Array, clamped: Array, limits: Limits) -> Array:
        """`grad`, but zero where `clamped` sits on a finite limit."""

    def sigmoid(self, x: Array) -> Array:
        """`1 / (1 + exp(-x))`, for floats of any shape."""

    def softplus(self, x: Array) -> Array:
        """`log(1 + exp(x))`, for floats of any shape."""

    def gelu(self, x: Array) -> Array:
        """`x` times the chance that a standard normal draw is below it, for floats of any shape."""

    def gelu_grad(self, grad: Array, x: Array) -> Array:
        """`grad` times the slope of `gelu` at `x`, which has the same shape."""

    def softmax(self, x: Array, axes: Ints) -> Array:
        """`exp(x)`, scaled to sum to 1 over `axes`. A line with NaN or no finite peak is NaN."""

    def softmax_grad(self, grad: Array, out: Array, axes: Ints) -> Array:
        """The gradient of the input of a softmax that gave `out`."""

    def standardise(self, x: Array, axes: Ints, eps: float) -> Array:
        """`(x - mean) / sqrt(variance + eps)`, with both moments taken over `axes`."""

    def standardise_grad(self, grad: Array, x: Array, axes: Ints, eps: float) -> Array:
        """The gradient of `standardise` for `x`."""

    def moments(self, x: Array) -> tuple[Array, Array]:
        """The mean and the biased variance of each column."""

    def normalise(self, x: Array, mean: Array, scale: Array, shift: Array) -> Array:
        """`(x - mean) * scale + shift`, in the dtype of `x`."""

    def normalise_sums(self, grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
        """The gradients of `normalise` for `shift` and `scale`."""

    def normalise_grad(
        self, grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
    ) -> Array:
        """The gradient for `x`: `grad * scale + (x - mean) * slope + shift`.

        The last two terms are what reaches `x` through the moments.
        """

    def lstm_cell(self, gates: Array, c: Array) -> tuple[Array, Array]:
        """The new `h` and `c`, from (..., 4 * units) and (..., units). See `lstm.py`."""

    def lstm_cell_grad(
        self, grad_h: Array, grad_new_c: Array, gates: Array, c: Array
    ) -> tuple[Array, Array]:
        """The gradients of `lstm_cell` for `gates` and `c`."""

    def adam_update(
        self, weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep
    ) -> tuple[Array, Array, Array]:
        """One step of Adam: the new weight, and the new running means of `grad` and `grad ** 2`.

        The four arrays have one shape, which may be any, `()` included.
        """
