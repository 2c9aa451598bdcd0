"""The released commits, and their files as git has them."""

import io
import subprocess
import zipfile
from functools import cache
from pathlib import Path

import pytest

# To pin another release, add its commit here, and any new kind of result to `surface.RESULTS`,
# and write its pickles with `pickled.py`.
RELEASES = ("b5ca5acc71de8a9957b1b016639479f04e5a2556",)

ROOT = Path(__file__).resolve().parents[2]


@cache
def archive(commit):
    """The commit's files, or None if git or the commit is not there."""
    command = ["git", "archive", "--format=zip", commit]
    try:
        child = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return zipfile.ZipFile(io.BytesIO(child.stdout))


def extract(commit, folder, *prefixes):
    """Write the commit's files whose paths start so. Without git history, skip the test."""
    files = archive(commit)
    if files is None:
        pytest.skip(f"needs git, and a clone whose history has the release {commit[:7]}")
    files.extractall(folder, [name for name in files.namelist() if name.startswith(prefixes)])
