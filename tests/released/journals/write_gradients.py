"""Wrote the fixtures `gradientsN`. Run it with a checkout whose journals have version N."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from work import gradients

with tempfile.TemporaryDirectory() as folder:
    stem = Path(__file__).with_name(f"gradients{sys.argv[1]}")
    np.save(stem, gradients(folder)[1])
    shutil.copy(Path(folder, "journal.sqlite"), stem.with_suffix(".sqlite"))
