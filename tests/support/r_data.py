"""Data sets that only R's own packages have."""

import io
import shutil
import subprocess

import pandas as pd
import pytest


def from_r(package, name):
    command = ["Rscript", "--vanilla", "-e", f"data({name}, package='{package}'); write.csv({name})"]
    done = shutil.which("Rscript") and subprocess.run(command, capture_output=True, text=True, check=False)
    if not done or done.returncode:
        pytest.skip(f"R's {package} is not installed")
    return pd.read_csv(io.StringIO(done.stdout))
