"""Loading and splitting of images, tables and arrays. Does not import torch."""

from qhybrid.data.dataset import Dataset, Samples
from qhybrid.data.loading import read_labelled, read_unlabelled
from qhybrid.data.schema import Column, Schema
from qhybrid.data.spec import BUILT_IN, DataSpec
from qhybrid.data.splitting.stratification import folds, hold_out
from qhybrid.data.splitting.train_test import Split, load_split

__all__ = [
    "BUILT_IN",
    "Column",
    "DataSpec",
    "Dataset",
    "Samples",
    "Schema",
    "Split",
    "folds",
    "hold_out",
    "load_split",
    "read_labelled",
    "read_unlabelled",
]
