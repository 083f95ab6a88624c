# What the components have in common, drawn between the sweeps. engines/graded/priors.py states the priors.

cdef enum:  # the fields of a group's prior
    PRIOR_PRESENT, PRIOR_ABSENT, USUAL_SD, SD_COUNT, OPEN
cdef enum:
    MOST_SDS = 4  # each is twice the last, and a tenth as likely


def draw_groups(at, const long long[::1] group_of, const double[:, ::1] groups, design, uint64_t seed):
    """[column]: the chance that a weight is strong, its precision if it is, and how many are so by that chance."""
    random = Random(seed)
    cdef const double[:, ::1] weights = at.weights, kinetics = at.kinetics
    cdef const unsigned char[:, ::1] forms = at.forms
    cdef const float[:, ::1] stated_chance = design.weight_priors.chance
    cdef const unsigned char[::1] is_per_step = design.columns.is_per_step
    cdef double[:, ::1] by_column = np.zeros((3, len(group_of)))
    cdef double[:, ::1] tally = np.zeros((3, len(groups)))
    taken = &tally[0, 0]
    counts = &tally[1, 0]
    squares = &tally[2, 0]
    cdef double log_weights[MOST_SDS]
    cdef Index k
    for i in range(weights.shape[0]):
        lost = logistic(-kinetics[i, KEPT])
        for column in range(weights.shape[1]):
            if weights[i, column] != 0 and not forms[i, column] & 1:
                by_column[2, column] += isnan(stated_chance[i, column])
                taken[group_of[column]] += isnan(stated_chance[i, column])
                counts[group_of[column]] += 1
                squares[group_of[column]] += (weights[i, column] * (lost if is_per_step[column] else 1)) ** 2
    for group in range(groups.shape[0]):
        for k in range(MOST_SDS):
            sd = groups[group, USUAL_SD] * (1 << k)
            log_weights[k] = -k * log(10) - counts[group] * log(sd) - 0.5 * squares[group] / sd**2
        sd = groups[group, USUAL_SD] * (1 << random.choose(log_weights, <Index>groups[group, SD_COUNT]))
        chance = random.beta(
            groups[group, PRIOR_PRESENT] + taken[group], groups[group, PRIOR_ABSENT] + groups[group, OPEN] - taken[group]
        )
        for column in range(weights.shape[1]):
            if group_of[column] == group:
                by_column[0, column] = chance
                by_column[1, column] = 1 / sd**2
    return np.asarray(by_column)


def pool_kinetics(
    const double[:, ::1] kinetics, const unsigned char[::1] is_seen, const double[:, ::1] usual,
    double[:, :, :] priors, uint64_t seed,
):
    """Nodes whose `priors` [mean or sd, node, k] are the `usual` get a mean and an sd, drawn from those that are seen.

    Their prior is normal and scaled inverse chi-squared, worth one node for the mean and six for the sd.
    Half of the usual variance is shared.
    """
    random = Random(seed)
    cdef Index k
    cdef double count, total, squares
    for k in range(KINETICS):
        count = 1
        total = 0
        squares = 2 * usual[1, k] ** 2
        for node in range(kinetics.shape[0]):
            if is_seen[node] and priors[1, node, k] == usual[1, k]:
                count += 1
                total += kinetics[node, k] - usual[0, k]
                squares += (kinetics[node, k] - usual[0, k]) ** 2
        variance = (squares - total * total / count) / random.chi_squared(count + 5)
        mean = usual[0, k] + total / count + sqrt(variance / count) * random.normal()
        for node in range(kinetics.shape[0]):
            if priors[1, node, k] == usual[1, k] > 0:
                priors[0, node, k] = mean
                priors[1, node, k] = sqrt(variance)


def draw_shared(const double[:, :] evidence, const double[::1] log_prior, double own_chance, uint64_t seed):
    """An option for each trajectory, from its evidence [trajectory, option]. Most keep to one that is shared."""
    random = Random(seed)
    count = evidence.shape[1]
    cdef double[:, ::1] own = np.add(evidence, log_prior, order="C")
    cdef double[::1] log_weights = np.array(log_prior), own_evidence = np.empty(len(own))
    cdef long long[::1] chosen = np.empty(len(own), np.longlong)
    for trajectory in range(own.shape[0]):
        own_evidence[trajectory] = log(own_chance / (1 - own_chance)) + log_sum_exp(&own[trajectory, 0], count)
        for option in range(count):
            log_weights[option] += log_sum_exp([evidence[trajectory, option], own_evidence[trajectory]], 2)
    shared = random.choose(&log_weights[0], count)
    for trajectory in range(own.shape[0]):
        chosen[trajectory] = shared
        if random.uniform() < logistic(own_evidence[trajectory] - evidence[trajectory, shared]):
            chosen[trajectory] = random.choose(&own[trajectory, 0], count)
    return np.asarray(chosen)
