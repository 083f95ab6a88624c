"""The commands and their options. Each imports what it needs when it runs, so that `--help` is instant."""

import gc
import json
import logging
import math
import os
import sys
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fasteeinfer as fe

from .files import OUTPUT, GuardedCommand, deliver

if TYPE_CHECKING:
    from fasteeinfer.utils import Block

tell = partial(click.echo, err=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(fe.__version__, prog_name="fasteeinfer")
def main() -> None:
    """Infer a gene or microbe network from noisy time series, and from what the experimenter chose to do.

    PROBLEM is a problem file, or the name of a bundled example such as p53 or gut.
    """


main.command_class = GuardedCommand


def run() -> None:
    """As a process of its own. Imports make many objects that last, so collecting is mostly wasted."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="fasteeinfer")
    finally:
        gc.freeze()  # spares the collection at exit


# What several commands share.

option = partial(click.option, show_default=True)
any_case = partial(click.Choice, case_sensitive=False)
LIKELIHOODS = "robust", "exact", "paper", "conventional"
ACCOUNT = any_case(["expert", "observer", "biased", "protocol"])

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, in the order of `--help`."""
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


names = partial(option, multiple=True, metavar="NAME")  # an option that may be repeated
number = partial(option, type=click.IntRange(1))
output = partial(option, type=OUTPUT)
problem_argument = click.argument("problem")
result_argument = click.argument("result")
likelihood_option = option("--likelihood", type=any_case(LIKELIHOODS), help="[default: robust]")
threads_option = number("--threads", help="[default: all that this job may use]")
seed_option = option("--seed", type=click.IntRange(0), default=0)
json_option = option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")


spreading = together(
    option(
        "--scheduler",
        "--scheduler-file",
        metavar="ADDRESS|FILE",
        help="Run on a Dask cluster: its scheduler's address, or its scheduler file.",
    ),
    option("--shard", metavar="I/N", help="Do only this share, I from 0, into --out. See `merge`."),
    output("--checkpoint", help="Keep the work so far here, and resume from it."),
)


def check_shard(shard: str | None, out: Path | None, **whole_only: Any) -> None:
    """`whole_only` are the options that need a whole result."""
    if shard is None:
        return
    if out is None:
        raise fe.InputError("--shard needs --out, to name the file that `fasteeinfer merge` will read")
    for name in filter(whole_only.get, whole_only):
        raise fe.InputError(f"a shard is not a whole result: give --{name} to `fasteeinfer merge`")


def deliver_shard(checkpoint: Any, out: Path | None) -> None:
    try:
        checkpoint.save(out)
    except fe.InputError as error:
        click.echo(checkpoint.file_text())
        raise fe.InputError(f"{error}. The shard was printed instead: save that line for `merge`") from None
    counts = f"{len(checkpoint.parts):,} of {checkpoint.work.parts:,} parts"
    tell(f"Wrote shard {checkpoint.shard} ({counts}) to {out}.")


@contextmanager
def connected(scheduler: str | None) -> Iterator[Any]:
    """A Dask client, or None."""
    if scheduler is None:
        yield None
        return
    is_file = os.path.isfile(scheduler)
    if not is_file and ":" not in scheduler:
        raise fe.InputError(
            f"{scheduler}: there is no such scheduler file, and an address reads tcp://HOST:PORT"
        )
    try:
        from distributed import Client
    except ImportError:
        raise fe.InputError("a cluster needs Dask: pip install 'fasteeinfer[cluster]'") from None
    try:
        client = Client(_address_in(scheduler) if is_file else scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise fe.InputError(f"{scheduler}: cannot reach a Dask scheduler: {error}") from None
    try:
        yield client
    finally:
        if client.status != "running":  # our own error says so; Dask would add a traceback
            logging.getLogger("distributed.client").disabled = True
        client.close()


def _address_in(path: str) -> str:
    """Dask's own reader retries a file that it cannot parse, and does not say what was wrong."""
    match json.loads(Path(path).read_bytes()):
        case {"address": str(address)}:
            return address
    raise ValueError("this file names no address")


# Starting a problem file, and trying it.

_to_a_file = output("--out", help="Write it here, not to standard output.")


def _deliver_draft(text: str, out: Path | None) -> None:
    from fasteeinfer.io.atomic import write_text

    if out is None:
        click.echo(text.encode(), nl=False)  # TOML is UTF-8, whatever the terminal's encoding
    elif out.is_file():
        raise fe.InputError(f"{out} already exists: remove it, or choose another name")
    else:
        write_text(out, text)


@main.command
@click.argument("name")
@_to_a_file
def example(name: str, out: Path | None) -> None:
    """Copy a bundled problem (p53 or gut) as a template."""
    from fasteeinfer.io.problem_file import example_names, problem_path

    if name not in example_names():
        raise fe.InputError(f"there is no example {name!r}: choose from {', '.join(example_names())}")
    _deliver_draft(problem_path(name).read_text("utf-8"), out)


def _is_gradual(data: str, tables: dict[str, Any]) -> bool:
    """As `infer` would choose with every edge open. A network file would otherwise settle it as Boolean."""
    from fasteeinfer.api.planner import why_graded

    problem = fe.Problem(**tables)
    if not problem.leaves_dynamics_open:
        return problem.kind == "graded"
    return why_graded(problem, fe.read_data(data, problem)) is not None


@main.command
@click.argument("data")
@_to_a_file
@option("--layout", type=click.Choice(["rows", "columns", "long"]), help="Which way the samples run.")
@names("--set", "lines", metavar="LINE", help="A line of [data], such as 'block = 1'.")
@option("--regulators", type=Path, metavar="FILE", help="A list of the components that may regulate.")
@option("--network", type=Path, metavar="FILE", help="A network whose edges are the candidates.")
def init(
    data: str,
    out: Path | None,
    layout: str | None,
    lines: tuple[str, ...],
    regulators: Path | None,
    network: Path | None,
) -> None:
    """Draft a commented problem file for the table DATA."""
    from fasteeinfer.io.tables.draft import Draft

    try:
        given = tomllib.loads("\n".join(lines)) | ({"layout": layout} if layout else {})
    except ValueError as error:
        raise fe.InputError(f"--set takes a line of TOML, such as 'time = \"day\"': {error}") from None
    try:
        draft = Draft(Path(data), given, regulators, network)
        if network:
            draft.add_prior(network, lambda: _is_gradual(data, draft.tables()))
        text = draft.text(fe.Problem, out and out.parent)
    except fe.InputError as error:
        if "[data]" not in str(error):
            raise
        raise fe.InputError(f"{error}\nGive `init` a line of [data] as --set 'LINE'.") from None
    _deliver_draft(text, out)
    if out:
        tell(f"Wrote {out}. Edit it, then try it with `fasteeinfer check`.")


@main.command
@problem_argument
@click.argument("data", required=False)
@likelihood_option
@threads_option
def check(problem: str, data: str | None, likelihood: str | None, threads: int | None) -> None:
    """Show how PROBLEM and DATA are read, and the time and memory that `infer` should take."""
    from fasteeinfer.api.planner import estimate_cost
    from fasteeinfer.report import inputs
    from fasteeinfer.utils import Section, as_text

    loaded: Any = fe.load_problem(problem)
    try:
        if data is None:
            blank = [[math.nan] * len(loaded.components)] * inputs.USUAL_STEPS
            read = fe.Data.from_arrays(loaded, blank, [0] * len(blank) if loaded.has_actions else None)
        else:
            read = fe.read_data(data, loaded)
        request, cost = estimate_cost(loaded, read, likelihood, threads, data is None)
        loaded = request.job.problem  # with the dynamics that `infer` would choose
    finally:  # even with an error in the data, which it may explain
        click.echo(as_text([Section(f"Problem: {loaded.name}", list(inputs.problem_blocks(loaded)))]) + "\n")
    if data is not None:
        click.echo(as_text([inputs.data_section(loaded, request.job.data.as_recorded())]) + "\n")
    click.echo(as_text([inputs.cost_section(request, cost, data is None)]))


# Simulations and studies.

PROTOCOLS = "coin", "periodic", "one-off", "block", "habit", "reaction"


def value_of(text: str) -> Any:
    """A number, or anything else that TOML can spell; otherwise the text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()


def assignments(_: Any, __: Any, given: tuple[str, ...], read: Any = value_of) -> Any:
    """NAME=VALUE options, by name."""
    values = {}
    for text in given:
        name, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise click.BadParameter(f"{text!r} should read NAME=VALUE")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = read(value)
    return values or None


def _values(text: str) -> list[Any]:
    values = value_of(f"[{text}]")
    if not isinstance(values, list):
        values = map(value_of, text.split(","))
    return [None if value == "?" else value for value in values]


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in ((), None)}


unknowns = partial(names, callback=assignments, metavar="UNKNOWN=VALUE")
axes = partial(names, callback=partial(assignments, read=_values), metavar="KEY=A,B")

target_option = option(
    "--target",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    help="Say how many steps a study takes to be right this often, or to find this share of graded edges.",
)

# Who chooses the actions, and under which conditions
design_options = together(
    option(
        "--account",
        type=ACCOUNT,
        help="Who chooses the actions.  [default: expert; a coin if the problem has none]",
    ),
    unknowns(
        "--belief",
        help="What a biased expert gets wrong. May be repeated.  [default: drawn from the prior]",
    ),
    option(
        "--protocol",
        type=lambda text: text if text in PROTOCOLS else [name.strip() for name in text.split(",")],
        metavar="TEXT",
        help=f"Actions to repeat, as A,B,C, or: {', '.join(PROTOCOLS)}.",
    ),
    option("--goal", type=click.IntRange(0), help="Which of the expert's goals, from 0.  [default: drawn]"),
    option("--confidence", type=float, help="[default: the problem's, or else drawn from the prior]"),
    names("--condition", "conditions", help="From [conditions]. May be repeated."),
    number("--trajectories", help="[default: 1]"),
    threads_option,
    seed_option,
    number("--replicates", help="Readings of each time, if it is graded."),
    names("--experimenter", "experimenters", help="A name. May be repeated."),
)


@main.command
@problem_argument
@number("--steps", default=100, help="In each trajectory.")
@unknowns(
    "--truth",
    "candidate",
    help="In place of the file's true value, as in 'ATM->p53=0'. May be repeated.",
)
@design_options
@output("--states", help="Save the hidden states too, as a table of the same form.")
@output("--out", help="A .csv, .tsv or .xlsx file.  [default: standard output]")
def simulate(problem: str, out: Path | None, states: Path | None, **settings: Any) -> None:
    """Draw a data table from PROBLEM's true model."""
    from fasteeinfer.io.tables.writer import write_csv

    drawn: Any = fe.simulate(fe.load_problem(problem), return_states=True, progress=True, **_given(settings))
    data, hidden = drawn
    for note in data.notes:
        tell(note)

    def save_states(path: Path) -> None:
        values = hidden.reshape(len(data), -1).astype(float)
        columns = data.columns if values.shape == data.values.shape else ("state",)
        replace(data, columns=columns, values=values, depth=None, symbols=None).save(path)

    try:
        deliver(lambda: "", (out, data.save), (states, save_states))
    finally:
        if out is None:
            write_csv(data.to_frame(), sys.stdout.buffer)


def _truth(context: Any, parameter: Any, given: tuple[str, ...]) -> Any:
    return "prior" if given == ("prior",) else assignments(context, parameter, given)


def _deliver_study(rows: Any, target: float, as_json: bool, out: Path | None) -> None:
    from fasteeinfer.io.tables.writer import save_frame
    from fasteeinfer.studies.study import as_text

    deliver(
        lambda: rows.to_json(orient="records", double_precision=15) if as_json else as_text(rows, target),
        (out, partial(save_frame, rows)),
    )


@main.command
@problem_argument
@number("--runs", help="For each setting.  [default: 200, or 5 if graded]")
@option(
    "--steps",
    type=lambda text: _values(text) if "," in text else value_of(text),
    metavar="TEXT",
    help="Lengths such as 20,40,100, or the last of ten; of three, if it is graded.  [default: 100]",
)
@option(
    "--likelihood",
    "likelihoods",
    multiple=True,
    type=any_case([*LIKELIHOODS, "constrained", "supervised"]),
    help="May be repeated.  [default: robust and conventional]",
)
@axes(
    "--vary",
    help="Values to simulate, as in observation.sd=10,30 or account=expert,protocol. May be repeated.",
)
@axes(
    "--assume",
    help="What inference is told instead: expert.confidence=0.5,0.9, or ? to infer it. May be repeated.",
)
@unknowns(
    "--truth",
    callback=_truth,
    help="In place of the file's true value; may be repeated. Or 'prior', to draw a truth for each run.",
)
@design_options
@target_option
@spreading
@json_option
@output("--out", help="Save the table as CSV.")
def study(
    problem: str,
    target: float,
    as_json: bool,
    out: Path | None,
    scheduler: str | None,
    shard: str | None,
    **settings: Any,
) -> None:
    """Simulate and infer many times, to see how much data PROBLEM needs."""

    check_shard(shard, out, json=as_json)
    loaded = fe.load_problem(problem)
    with connected(scheduler) as client:
        settings = _given(settings) | {"client": client, "progress": True}
        if shard is None:
            _deliver_study(fe.study(loaded, **settings), target, as_json, out)
        else:
            deliver_shard(fe.study_shard(loaded, shard, **settings), out)


@main.command
@option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder.")
@number("--runs", default=1000, help="For each setting.")
@names("--only", help="Such as table1 or figure8. May be repeated.  [default: all]")
@threads_option
@seed_option
def reproduce(out: Path, **settings: Any) -> None:
    """Redo the paper's experiments, as plots and CSV files."""

    for name in fe.reproduce(out, progress=True, **settings):
        click.echo(f"{out / name}.csv, .png and .pdf")


# Inference, and the files that it writes.


searching = together(
    likelihood_option,
    option(
        "--account",
        type=ACCOUNT,
        help="Pin how the actions were chosen.  [default: average over all four]",
    ),
    option("--search", type=click.Choice(["auto", "exhaustive", "sample"]), default="auto"),
    option("--engine", metavar="NAME", help="Such as exact or paths.  [default: chosen by cost]"),
    number("--iterations", help="Of each chain.  [default: until they agree]"),
    option("--seconds", type=click.FloatRange(0, min_open=True), help="A time budget for the search."),
    option(
        "--chains", type=click.IntRange(2), help="Independent runs of a sampled search.  [default: 4 to 16]"
    ),
)
delivering = together(
    threads_option,
    json_option,
    output("--out", help="Save the result, with its inputs and seed, as JSON."),
    output("--report", help="Write a self-contained HTML page."),
    output("--ranking", help="Save the ranked edges, for Cytoscape: .csv or .tsv."),
    output("--network", help="Save the best network: .bnet, .sbml, .csv or .tsv."),
)


def _deliver_result(
    result: Any,
    as_json: bool,
    out: Path | None,
    report: Path | None,
    ranking: Path | None,
    network: Path | None,
) -> None:
    def write_report(path: Path) -> None:
        result.report(path)
        tell(f"Wrote the report to {path}.")

    def write_ranking(path: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # that it has not converged: the answer says so
            result.save_ranking(path)
        tell(f"Wrote the ranked edges to {path}.")

    def write_network(path: Path) -> None:
        with warnings.catch_warnings(record=True, action="always") as cautions:
            try:
                best = result.network()
            except fe.InputError as error:
                raise fe.InputError(f"{path} was not written: {error}") from None
        best.save(path)
        which = " that was drawn"
        if result.diagnostics.get("converged", True):
            which = f", whose posterior is {math.exp(result.summary.by_posterior.log_posterior[0]):.2g},"
        tell(f"Wrote the best network{which} to {path}.")
        for caution in cautions:
            tell(caution.message)

    deliver(
        lambda: json.dumps(result.to_dict()) if as_json else repr(result),
        (out, result.save),
        (report, write_report),
        (network, write_network),
        (ranking, write_ranking),
    )


@main.command
@problem_argument
@click.argument("data")
@searching
@spreading
@seed_option
@delivering
def infer(
    problem: str,
    data: str,
    as_json: bool,
    out: Path | None,
    scheduler: str | None,
    shard: str | None,
    **given: Any,
) -> None:
    """Infer PROBLEM's unknowns from the table DATA."""
    exports = {name: given.pop(name) for name in ("report", "network", "ranking")}
    check_shard(shard, out, json=as_json, **exports)
    loaded = fe.load_problem(problem)
    network = exports["network"]
    if network or exports["ranking"]:  # before the search, which may be long
        from fasteeinfer.io.networks.network_file import check_suffixes

        check_suffixes(network, exports["ranking"])
    if network:
        loaded.description.require_network()
    read = fe.read_data(data, loaded)
    with connected(scheduler) as client:
        given |= {"client": client, "progress": True}
        if shard is None:
            _deliver_result(fe.infer(loaded, read, **given), as_json, out, **exports)
        else:
            deliver_shard(fe.infer_shard(loaded, read, shard, **given), out)


@main.command
@click.argument("shards", nargs=-1, required=True)
@target_option
@delivering
def merge(
    shards: tuple[str, ...],
    target: float,
    threads: int | None,
    as_json: bool,
    out: Path | None,
    **exports: Any,
) -> None:
    """Join the files that `infer --shard` or `study --shard` wrote."""
    merged = fe.merge(shards, threads=threads)
    if isinstance(merged, fe.Result):
        _deliver_result(merged, as_json, out, **exports)
    elif any(exports.values()):
        raise fe.InputError(
            "these are shards of a study: --report, --network and --ranking are for those of `infer`"
        )
    else:
        _deliver_study(merged, target, as_json, out)


# Forecasts, and acting on a saved result.

LEAST_GAIN = 0.02  # of a screen's largest effect: a pair that adds less to its parts is not printed
Answer = tuple[Any, Iterable["Block"], dict[str, Any]]  # a DataFrame, what is printed, and more for --json

usual = together(threads_option, seed_option, json_option)
condition = option("--condition", help="A name from the problem's [conditions].")
amounts = partial(option, type=(str, float), multiple=True)
holds = together(
    names("--off", help="Hold this component off. May be repeated."),
    names("--on", help="Hold this component on. May be repeated."),
)
experiment = together(
    names("--action", "actions", help="Repeat it for each step in turn."),
    number("--steps", help="[default: as many as the actions, or 20]"),
    condition,
    option("--trajectory", help="Go on from the last row of the one with this name."),
)


def load(path: str, threads: int | None) -> "fe.Result":
    warnings.simplefilter("ignore", fe.ConvergenceWarning)  # it is printed with the answer
    result = fe.load_result(path)
    result.threads = threads
    return result


def json_text(content: Any) -> str:
    from fasteeinfer.explain.tables import plain

    return json.dumps(plain(content), allow_nan=False)


def answering(answer: Callable[..., Answer]) -> Command:
    """A command that prints its function's answer, and can save or plot its table."""

    @usual
    @output("--out", help="Write the whole table here, as CSV.")
    @wraps(answer)
    def command(as_json: bool, out: Path | None, plot: Path | None = None, **given: Any) -> None:
        from fasteeinfer.io.tables.writer import save_frame
        from fasteeinfer.report.document import alerts
        from fasteeinfer.utils import Alert, Section, as_text

        if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise fe.InputError(f"{plot}: a plot is saved as .png, .svg or .pdf")
        if "result" in given:
            given["result"] = load(given["result"], given.pop("threads"))
        found, blocks, more = answer(**{name: value for name, value in given.items() if value != ()})
        cautions = alerts(given["result"]) if "result" in given else map(Alert, more["warnings"])
        if as_json:
            text = json_text({"warnings": [each.text for each in cautions], "rows": found, **more})
        else:
            text = as_text([Section("", [*cautions, *blocks])])
        deliver(lambda: text, (out, partial(save_frame, found)), (plot, partial(_save_plot, found)))

    return command


def _save_plot(found: Any, path: Path) -> None:
    from matplotlib import figure, style

    from fasteeinfer import plots
    from fasteeinfer.io.atomic import replacing

    with style.context(["default", plots.STYLE]), replacing(path) as stream:
        drawing = figure.Figure((7, 3.5), layout="constrained")
        (plots.prediction if "step" in found else plots.forecast)(found, drawing.subplots())
        drawing.savefig(stream, format=path.suffix[1:].lower())


@main.command
@result_argument
@holds
@amounts("--scale", help="NAME FACTOR, on its production.")
@names("--inhibit", help="Its targets see it as off. May be repeated.")
@amounts("--input", "doses", help="NAME LEVEL. Repeat it for each step.")
@experiment
@output("--plot", help="Draw it here: .png, .svg or .pdf.")
@answering
def predict(result: "fe.Result", scale: Any = (), doses: Any = (), **given: Any) -> Answer:
    """Predict what happens under some actions or knock-outs, from a RESULT saved by `infer --out`."""
    from fasteeinfer.utils import table

    by_step = {name: [level for other, level in doses if other == name] for name, _ in doses}
    inputs = {name: levels if levels[1:] else levels[0] for name, levels in by_step.items()}
    found = result.predict(scale=dict(scale), inputs=inputs, **given)
    is_chance = found.attrs["probabilities"]
    centre = "median" if found.attrs["log_scale"] and not is_chance else "mean"
    form = ".2f" if is_chance else ".3g"
    cell = f"{{0.{centre}:{form}}} ({{0.low:{form}}} to {{0.high:{form}}})".format
    steps = sorted({round(found.step.max() * third / 3) for third in range(4)})
    groups = found[found.step.isin(steps)].groupby("component", sort=False)
    rows = ([name, *map(cell, own.itertuples())] for name, own in groups)
    title = f"The {centre} {'probability' if is_chance else 'level'}, with its 90% interval:"
    return found, [title, table(["", *(f"step {step}" for step in steps)], rows)], {}


@main.command
@result_argument
@names("--raise", "up", help="A component that should go up.")
@names("--lower", "down", help="A component that should go down.")
@names("--among", help="One that can be held.  [default: all]")
@option("--pairs/--singles", default=True)
@experiment
@answering
def screen(result: "fe.Result", up: Any = (), down: Any = (), **given: Any) -> Answer:
    """Rank the single and double knock-outs and activations by what a RESULT expects them to do."""
    from fasteeinfer.utils import MANY, bar, table

    if not (up or down) or set(up) & set(down):
        raise fe.InputError("name the readout: each of its components goes after either --raise or --lower")
    readout = dict.fromkeys(up, 1) | dict.fromkeys(down, -1 if up else 1)
    found = result.screen(readout, "raise" if up else "lower", **given)
    useful = found[~(found.gain <= LEAST_GAIN * found.effect.abs().max())]
    rows = (
        [row.intervention, f"{row.effect:+.3g}", f"{row.low:+.3g} to {row.high:+.3g}", bar(row.probability)]
        for row in useful.itertuples()
    )
    header = "held", "effect", "90% interval", "probability that it helps"
    return found, [table(header, rows, 1, MANY, len(found))], {}


@main.command
@result_argument
@amounts("--reward", help="NAME AMOUNT.  [default: the expert's]")
@names("--action", "actions", help="One that it may use. May be repeated.")
@option("--discount", type=float, help="[default: the expert's]")
@number("--steps", help="To add the reward up over.")
@condition
@answering
def policy(result: "fe.Result", reward: Any = (), **given: Any) -> Answer:
    """Find a treatment that needs only the readings, from a RESULT: its value, and a short rule."""
    from fasteeinfer.explain.treatment import treatment_blocks

    found = result.policy(dict(reward) or None, **given)
    more = {"goal": found.goal, "steps": found.steps, "rule": found.rule.sentences(), "units": found.units}
    return found.values, treatment_blocks(found), more


@main.command("next-experiments")
@result_argument
@number("--count", default=5)
@names(
    "--among",
    help="A condition, an action, or a table such as '{ off = [\"G7\"] }'.  [default: all, and knock-outs]",
)
@names("--edge", "edges", metavar="A->B", help="Learn only about these.")
@option("--readout", metavar="NAME", help="Learn only about what acts on this component.")
@number("--steps", help="[default: a snapshot if it settles, or as in the data]")
@answering
def next_experiments(result: "fe.Result", among: Any = (), **given: Any) -> Answer:
    """Pick the set of experiments that should teach most about a RESULT's edges."""
    from fasteeinfer.utils import listed, table

    candidates = [value_of(each) if each.startswith("{") else each for each in among]
    found = result.next_experiments(among=candidates or None, **given)
    rows = ([row.experiment, listed(row.settles), f"{row.gain:.2f}"] for row in found.itertuples())
    title = "Each gain is the information about the edges that an experiment adds to those above it:"
    return found, [title, table(["experiment", "says most about", "gain (bits)"], rows, 2)], {}


@main.command
@result_argument
@holds
@number("--most", default=1000, help="For each model.")
@answering
def attractors(result: "fe.Result", **given: Any) -> Answer:
    """List the attractors of a RESULT's network, with the probability that each exists."""
    from fasteeinfer.report.document import attractor_blocks
    from fasteeinfer.utils import MANY

    found = result.attractors(**given)
    return found, attractor_blocks(found, MANY), found.attrs


def _count_or_all(text: str) -> int | None:
    if text == "all":
        return None
    if not text.isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor all")
    return int(text)


forecasting = together(
    click.argument("data"),
    option(
        "--given",
        default="1",
        type=_count_or_all,
        metavar="COUNT|all",
        help="How many of a trajectory's first times are shown, or all of those before each.",
    ),
    output("--plot", help="Draw the first trajectory here: .png, .svg or .pdf."),
)


@main.command
@result_argument
@forecasting
@answering
def forecast(result: "fe.Result", data: str, **given: Any) -> Answer:
    """Forecast the trajectories in the table DATA, from a RESULT saved by `infer --out`."""
    from fasteeinfer.utils import table

    found = result.forecast(fe.read_data(data, result.problem), **given)
    rows = (
        [name, f"{time:g}", component, *map("{:.3g}".format, numbers)]
        for name, time, component, *numbers in found.to_numpy()
    )
    return found, [table(list(found), rows, 3)], {}


@main.command("cross-validate")
@problem_argument
@number("--folds", default=5)
@searching
@forecasting
@answering
def cross_validate(problem: str, data: str, **given: Any) -> Answer:
    """Forecast each fold of DATA's trajectories from the others, and compare that with simple baselines."""
    from fasteeinfer.utils import table

    warnings.simplefilter("ignore", fe.ConvergenceWarning)  # it is printed with the answer
    loaded = fe.load_problem(problem)
    found = fe.cross_validate(loaded, fe.read_data(data, loaded), progress=True, **given)
    units = " (log10)" if found.attrs["log_scale"] else ""
    rows = ([name, f"{error:.3g}", f"{held:.0%}"] for name, error, held in found.scores.to_numpy())
    scores = table(["forecast", f"error{units}", "within the 90% interval"], rows)
    more = {"warnings": list(filter(None, [found.attrs["warning"]])), "scores": found.scores}
    return found, [f"{found.scored.sum():,} readings that were left out:", scores], more


# Explanations.


@main.command
@result_argument
@number("--count", default=5, help="Surprises of each kind.")
@option("--trajectory", help="The one to advise on.  [default: the last]")
@output("--states", help="Write every row's hidden states here, as CSV.")
@usual
def explain(
    result: str,
    count: int,
    trajectory: str | None,
    states: Path | None,
    threads: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Explain a RESULT saved by `infer --out`: its fit, surprises, hidden states and what to do next."""
    from fasteeinfer.utils import SEVERAL, as_tables, frame_text

    loaded = load(result, threads)
    warning = loaded.diagnostics.get("warning")
    advice = None
    with suppress(fe.UnavailableError):  # it has no actions
        advice = loaded.next_action(trajectory or -1, seed=seed)
    check = loaded.check(seed=seed)
    surprises = loaded.surprises(count)
    hidden = loaded.states()
    last = hidden.smoothed.groupby(level=0).tail(1).reset_index(allow_duplicates=True)
    if as_json:
        content = {
            "warning": warning,
            "check": {name: getattr(check, name) for name in ("fits", "p_value", "verdict", "tests")},
            "surprises": surprises,
            "last_states": last,
            "next_action": as_tables(advice),
        }
        text = json_text(content)
    else:
        shown = last.iloc[:SEVERAL, :SEVERAL].round(3)
        paragraphs = [
            warning and f"WARNING: {warning}",
            check,
            f"Most surprising steps\n{frame_text(surprises)}",
            f"Hidden states at the end of each trajectory\n{frame_text(shown)}",
            shown.size < last.size and "These are only the first. --states writes them all.",
            advice,
        ]
        text = "\n\n".join(str(each) for each in paragraphs if each)
    deliver(lambda: text, (states, hidden.save))


@main.command
@problem_argument
@usual
def identifiability(problem: str, as_json: bool, **given: Any) -> None:
    """Say, before any data, which of PROBLEM's candidates can be told apart."""
    found = fe.identifiability(fe.load_problem(problem), progress=True, **given)
    content = {name: getattr(found, name) for name in ("unknowns", "twins", "classes", "sampled")}
    click.echo(json_text(content) if as_json else found)
