"""The sections of a result's document. One that has nothing to say is left out."""

from collections.abc import Callable, Iterable, Iterator

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import unconverged
from fasteeinfer.explain.fit import verdict
from fasteeinfer.report import answer, edges, experimenters, parameters, timing
from fasteeinfer.utils.blocks import Alert, Block, Section
from fasteeinfer.utils.errors import InputError

Writers = dict[str, Callable[[Posterior], Iterable[Block]]]  # by title

# These only read the result, so they are instant. The terminal, a notebook and the page all show them.
FINDINGS: Writers = {
    "Continuous unknowns": parameters.continuous_unknowns,
    "The likeliest edges": edges.likeliest,
    "What the actions did": edges.effects,
    "Unknowns": answer.unknowns,
    "Timing": timing.timing,
    "Leading models": answer.models,
    "Who chose the actions": experimenters.accounts,
}


def _sections(result: Posterior, writers: Writers) -> Iterator[Section]:
    for title, write in writers.items():
        try:
            blocks = list(write(result))
        except InputError as error:  # it does not cost the rest of the document
            blocks = [f"Left out: {error}."]
        if blocks:
            yield Section(title, blocks)


def alerts(result: Posterior) -> list[Alert]:
    return [Alert(text) for text in (unconverged(result), *verdict(result).alerts) if text]


def summary(result: Posterior) -> list[Section]:
    """For the terminal and for a notebook. It starts no search and draws nothing."""
    title = f"{result.problem.name}: {result.likelihood} likelihood, {result.search} search"
    writers: Writers = {"": alerts, title: answer.answer, **FINDINGS, "Notes": answer.notes}
    return list(_sections(result, writers))


def full_report(result: Posterior) -> list[Section]:
    from fasteeinfer.report import caveats, interventions, pictures

    uses: Writers = {
        "What to expect": pictures.prediction,
        "Where the network ends up": interventions.attractors,
        "Knock-outs and activations": interventions.knock_outs,
        "A treatment": interventions.policy,
    }
    writers: Writers = {
        "The answer": lambda result: [*alerts(result), *answer.answer(result)],
        "The network": pictures.network,
        **FINDINGS,
        "The fitted choices and the real ones": parameters.choices,
        "Evidence over time": pictures.evidence,
        "The data and the hidden states": pictures.states,
        "Does any candidate fit?": caveats.fit,
        **({} if unconverged(result) else uses),
        "What cannot be told apart": caveats.ambiguities,
        "Parameters": parameters.other_parameters,
        "Notes": answer.notes,
        "How the run was made": caveats.provenance,
    }
    return list(_sections(result, writers))
