"""What kernels take and give.

Images are channels-last, (N, *spatial, C); weights are (*taps, C / groups, O); masks are bool,
(N, *out). Arguments have been checked and share one dtype. They may be strided or read-only, and
are never written; results are new arrays. `reference/` says what each kernel computes. The compiled
set is given no empty arrays, and floats only, but for `argwhere`.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Limits = tuple[float, float]  # (low, high)
