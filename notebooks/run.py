"""Run the notebooks top to bottom, and save them with their new outputs.

python notebooks/run.py                      # all of them
python notebooks/run.py notebooks/01*.ipynb  # or some
"""

import os
import sys
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def execute(path):
    """The notebook with fresh outputs, from this interpreter and this checkout."""
    notebook = nbformat.read(path, as_version=4)
    metadata = dict(notebook.metadata)
    # With no folders to search, the only kernel to be found is this interpreter's own.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(
        notebook, manager, timeout=120, record_timing=False, coalesce_streams=True
    )
    # What C libraries write to stderr is about this computer, not about the lesson.
    client.extra_arguments = ["--IPKernelApp.capture_fd_output=False", "--log-level=ERROR"]
    # Idle BLAS threads spin, which slows small products tenfold when the cores are busy.
    environment = {**os.environ, "PYTHONPATH": str(FOLDER.parent), "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("MPLBACKEND", None)  # so that plots land in the notebook
    client.shutdown_kernel = "immediate"
    client.execute(cwd=FOLDER, env=environment, cleanup_kc=True)
    notebook.metadata = metadata
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        start = time.perf_counter()
        nbformat.write(execute(path), path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1000} kB")
