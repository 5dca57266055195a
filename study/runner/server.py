"""Imported by the server from which workers are forked, so that each has the slow part of its start behind it."""

import importlib
import os

from study.runner.starting import ONE_THREAD

os.environ.update(ONE_THREAD)
for module in ("pandas", "scipy.special", "study.plan.plan", "study.runner.worker"):
    importlib.import_module(module)
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
