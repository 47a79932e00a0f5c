"""Running R, which is an optional peer."""

import io
import os
import subprocess

import pandas as pd


def rscript(code, text=None, program="Rscript"):
    """What R prints, or None if it or a package is absent."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            [program, "-e", code], input=text, capture_output=True, text=True, env=environment
        )
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def r_table(package, name):
    """A data set of one of R's packages, or None."""
    text = rscript(f"write.csv({package}::{name}, stdout(), row.names = FALSE)")
    return text and pd.read_csv(io.StringIO(text))
