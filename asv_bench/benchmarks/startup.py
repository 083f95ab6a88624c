"""Whole commands, from the interpreter's start to its exit."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory


def run(*arguments, **environment):
    command = [sys.executable, "-m", "fasteeinfer", *arguments]
    subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)


class Commands:
    params, param_names = ["gut"], ("example",)
    number, repeat, rounds, warmup_time, timeout = 1, 10, 1, 0, 300

    def setup_cache(self):
        """Write the data, in a folder that asv removes, and leave the kernels compiled."""
        run("simulate", "gut", "--out", "gut.csv")
        run("infer", "gut", "gut.csv")

    def time_help(self, example):
        run("--help")

    def time_warm_infer(self, example):
        run("infer", example, f"{example}.csv")

    def time_cold_infer(self, example):
        """A first run, which compiles the kernels."""
        with TemporaryDirectory() as empty:
            run("infer", example, f"{example}.csv", NUMBA_CACHE_DIR=empty)

    time_cold_infer.repeat = 3
