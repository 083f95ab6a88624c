"""Running commands, and stopping work part of the way through."""

from click.testing import CliRunner

from fasteeinfer.api.portable import Inference
from fasteeinfer.cli import main
from fasteeinfer.parallel.checkpoint import Checkpoint
from fasteeinfer.studies.study import Study

SEARCHES = {"exhaustive": {}, "sample": {"search": "sample", "iterations": 12, "seed": 3}}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def after_steps(monkeypatch, count, action):
    record, calls = Checkpoint.record, iter(range(1, 10**9))

    def counted(*arguments):
        going = record(*arguments)
        if next(calls) == count:
            action()
        return going

    monkeypatch.setattr(Checkpoint, "record", counted)


def interrupt():
    raise KeyboardInterrupt


def load_checkpoint(path):
    kinds = {kind.kind: kind for kind in (Inference, Study)}
    return Checkpoint.load(path, lambda kind, tables: kinds[kind].from_dict(tables))
