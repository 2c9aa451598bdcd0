import pytest

from tests.kernels import fuzz


@pytest.fixture(params=["numpy", "numba"])
def fast(request):
    """Each set of kernels that is held to the reference."""
    if request.param == "numba":
        pytest.importorskip("numba")
    return fuzz.kernel_set(request.param)


@pytest.fixture
def compiled():
    pytest.importorskip("numba")
    return fuzz.kernel_set("numba")
