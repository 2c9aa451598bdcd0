"""Run the notebooks top to bottom, and save them with their new outputs.

python notebooks/run.py                      # all of them
python notebooks/run.py notebooks/01*.ipynb  # or some

It also writes engine.py, and the copy of the engine that each of lessons 9 to 14 starts from.
"""

import os
import sys
import time
from pathlib import Path

import nbformat
from course import sources
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = sources.FOLDER


def execute(notebook):
    """The notebook with fresh outputs, from this interpreter and this checkout."""
    metadata = dict(notebook.metadata)
    # With no folders to search, the only kernel to be found is this interpreter's own.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(
        notebook, manager, timeout=120, record_timing=False, coalesce_streams=True
    )
    client.extra_arguments = ["--log-level=ERROR"]
    # Idle BLAS threads spin, which slows small products tenfold when the cores are busy.
    environment = {**os.environ, "PYTHONPATH": str(FOLDER.parent), "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("MPLBACKEND", None)  # so that plots land in the notebook
    client.shutdown_kernel = "immediate"
    client.execute(cwd=FOLDER, env=environment, cleanup_kc=True)
    notebook.metadata = metadata
    return notebook


if __name__ == "__main__":
    (FOLDER / "engine.py").write_text(sources.finished_engine(), "utf8")
    for path in map(Path, sys.argv[1:] or sources.NOTEBOOKS):
        start = time.perf_counter()
        nbformat.write(execute(sources.with_engine_so_far(path)), path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1000} kB")
