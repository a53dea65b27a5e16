"""Run the CUDA checks under Triton's interpreter, and write their tracebacks to a JSON file."""

import json
import sys
import traceback
from pathlib import Path

import pytest
import torch
from triton.runtime import interpreter

from tests.support import cuda_checks


def patch_language_once():
    """Stop the interpreter from patching all of `triton.language` anew at every function call.

    The patches depend only on the function's module, and this process never needs them undone.
    """
    patch_language, patched_modules = interpreter._patch_lang, set()

    def patch_new_module(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            patch_language(function)
        return interpreter._LangPatchScope()

    interpreter._patch_lang = patch_new_module


def run_check(check):
    """Return the traceback of `check`, or an empty string if it passes."""
    try:
        check(torch.device("cpu"))
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return ""


if __name__ == "__main__":
    patch_language_once()
    tracebacks = {check.__name__: run_check(check) for check in cuda_checks.CHECKS}
    Path(sys.argv[1]).write_text(json.dumps(tracebacks))
