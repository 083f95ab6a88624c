"""Gene expression from stochastic differential equations, which no Boolean network describes exactly.

Each gene has an mRNA, which is measured, and a protein, which regulates through Hill functions.
"""

import numpy as np

SETTLING = 600  # time units before the first sample
# genes, edges, series, samples, time between samples, molecular noise, measurement noise
DESIGNS = {
    "perturbed": (10, 15, 10, 21, 50, 0.05, 0.08),
    "ten": (10, 15, 5, 21, 50, 0.05, 0.08),
    "unpushed": (10, 15, 10, 21, 20, 0.05, 0.08),
    "switched": (5, 7, 1, 20, 15, 0.025, 0.12),
    "fifty": (50, 75, 5, 21, 50, 0.05, 0.08),
    "hundred": (100, 200, 10, 21, 50, 0.05, 0.08),
}


def wiring(genes, edges, hubs, rng):
    """Signs [target, source]."""
    signs = np.zeros((genes, genes), int)
    pull = rng.gamma(0.5, size=genes) + 0.02 if hubs else np.ones(genes)
    while np.count_nonzero(signs) < edges:
        target, source = rng.integers(genes), rng.choice(genes, p=pull / pull.sum())
        if target != source and np.count_nonzero(signs[target]) < 4:
            signs[target, source] = rng.choice([1, -1], p=[0.6, 0.4])
    return signs


def _activation(signs, rng):
    """A function from proteins [series, gene] to each gene's share of its greatest transcription."""
    genes = len(signs)
    half, steepness = rng.uniform(0.1, 0.8, signs.shape), rng.normal(2.5, 2, signs.shape).clip(1, 10)
    needs_one = (rng.random(genes) < 0.5) & (signs > 0).any(1)
    leak, basal = rng.uniform(0, 0.15, genes), rng.uniform(0.3, 0.9, genes)

    def activation(protein):
        free = 1 / (1 + (protein[:, None] / half) ** steepness)
        some, every = 1 - np.where(signs > 0, free, 1).prod(2), np.where(signs > 0, 1 - free, 1).prod(2)
        driven = np.where(needs_one, some, every) * np.where(signs < 0, 0.1 + 0.9 * free, 1).prod(2)
        return np.where(signs.any(1), leak + (1 - leak) * driven, basal)

    return activation


def simulate(design, seed, knock_outs=False):
    """Readings [series, sample, gene], and which [source, target] pairs are edges.

    "perturbed", "ten" and "hundred" push a third of the genes for the first half of each series. "switched"
    reverses a push on the gene with the most targets. "unpushed" starts each series at random levels.
    With `knock_outs`, the same network is read once at its steady state, with each gene absent in turn.
    """
    rng, perturbed = np.random.default_rng(seed), design != "switched"
    genes, edges, series, samples, spacing, molecular, measured = DESIGNS[design]
    signs = wiring(genes, edges, perturbed, rng)
    activation = _activation(signs, rng)
    decay, turnover = np.log(2) / rng.normal(27.5, 7.5, (2, genes)).clip(5, 50)
    series, samples = (genes, 1) if knock_outs else (series, samples)
    present = 1 - np.eye(genes) if knock_outs else 1
    push = rng.uniform(-1, 1, (series, genes)) * (rng.random((series, genes)) < 1 / 3)
    if not perturbed:
        push = rng.choice([-1, 1]) * (np.arange(genes) == np.count_nonzero(signs, 0).argmax())
    mrna = protein = np.full((series, genes), 0.5)
    taken, first = [], -SETTLING
    if design == "unpushed":
        push, first, (mrna, protein) = 0, 0, [rng.random((series, genes))] * 2
    for time in range(first, samples * spacing):
        if time >= 0 and time % spacing == 0:
            taken.append(mrna)
        force = 0 <= time < samples // 2 * spacing if perturbed else 1 - 2 * (time < 0)
        made, lost = present * decay * (activation(protein) + force * push).clip(0, 1), decay * mrna
        jitter = molecular * rng.normal(size=(2, series, genes))
        mrna = (mrna + made - lost + jitter[0] * np.sqrt(made + lost)).clip(0)
        protein = protein + turnover * (mrna - protein) + jitter[1] * np.sqrt(turnover * (mrna + protein))
        protein = protein.clip(1e-9)
    levels = np.stack(taken, 1)
    readings = levels * rng.lognormal(0, measured, levels.shape) + rng.normal(0, 0.02, levels.shape)
    return readings.clip(0), signs.T != 0
