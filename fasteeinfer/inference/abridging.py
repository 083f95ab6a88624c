"""What a summary leaves out after a screened search."""

from collections import defaultdict
from dataclasses import replace

from fasteeinfer.core.job import Job
from fasteeinfer.core.posterior import Summary

RANKED_WITHIN = 6.0  # nats behind the best model, from which a summary lists no more
UNLIKELY = 0.1  # an account's probability, below which what holds only under it is not worked out


def without_rough_parts(found: Summary, job: Job) -> Summary:
    """Without the models whose scores may be rough, or what holds only under an account that is unlikely."""
    expert, tables, abridged = job.problem.expert, dict(found.tables), []
    assert expert is not None
    inferred = ["confidence", "confidence_posterior"] if expert.confidence is None else []
    for accounts, names in (
        (["biased"], ["believed"]),
        (["expert", "observer", "biased"], ["goals", *inferred]),
    ):
        chances = defaultdict[str | None, float](float)
        for row in found.tables["accounts"]:
            if row["account"] in accounts:
                chances[row["experimenter"]] += row["probability"]
        for name in names if min(chances.values(), default=1) < UNLIKELY else ():
            tables[name] = [row for row in tables[name] if chances[row["experimenter"]] >= UNLIKELY]
            abridged.append(name)
    first, second = found.by_posterior, found.by_likelihood
    first = first.only(first.log_posterior >= first.log_posterior[0] - RANKED_WITHIN)
    second = second.only(second.log_likelihood >= second.log_likelihood[0] - RANKED_WITHIN)
    return replace(found, by_posterior=first, by_likelihood=second, tables=tables, abridged=tuple(abridged))
