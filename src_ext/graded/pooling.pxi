# What the components have in common, drawn between the sweeps. engines/graded/priors.py has the rest of their priors.

cdef enum:  # the fields of a group's prior
    PRIOR_PRESENT, PRIOR_ABSENT, USUAL_SD, SD_COUNT, OPEN
cdef enum:
    HUB_STEPS = 8
    FACTOR_SDS = 24  # equally likely, from the largest that a sample's factor may have down to 3% of that
cdef double WEAK_PRESENT = 0.5, WEAK_ABSENT = 2  # a Beta prior on the share of the other opened edges with a weak effect
cdef double LEAST_WEAK_SD = 0.05, MOST_WEAK_SD = 0.2
cdef double STRAIGHT_COUNT = 2, CURVED_COUNT = 0.4  # a Dirichlet prior on the shapes
cdef double GOOD_CELLS = 300  # for each bad one: a Beta prior on their share
# Each source's share of its possible targets is Beta, with about the stated mean. A low concentration gives hubs.
cdef double SHIFT_SD = 0.7, LOG_CONCENTRATION_SD = 1.5
cdef double OWN_TIME = 0.05  # the prior chance that a trajectory's push does not keep to a shared time
WEAK_SD = LEAST_WEAK_SD, MOST_WEAK_SD


cdef class Pooling(Activities):
    cdef const long long[::1] group_of
    cdef const double[::1] open_count  # [column]
    cdef const double[:, ::1] groups
    cdef const double[:, :, ::1] usual_kinetics  # [level or activity, mean or sd, k]
    cdef const unsigned char[:, ::1] is_pooled  # [node, k]
    cdef const unsigned char[::1] varies, has_free_factor
    cdef double[::1] hubs, taken  # the shift and the log concentration; [column]: the open weights that are strong
    cdef double stated_share, largest_factor_sd
    cdef bint may_be_weak

    def __init__(self, design, position, priors, plans):
        Activities.__init__(self, design, position, plans)
        self.group_of = priors.group_of
        self.open_count = priors.open_count
        self.groups = priors.groups
        self.usual_kinetics = priors.usual_kinetics
        self.varies = priors.varies
        self.stated_share = priors.stated_share
        self.chance = priors.chance
        self.weak_chance = priors.weak_chance
        self.slab_precision = priors.slab_precision
        self.shape_cdf = priors.shape_cdf
        self.kinetics_mean, self.kinetics_sd = priors.kinetics
        self.is_pooled = priors.kinetics[1] > 0
        self.factor_precision = priors.factor_precision
        self.has_free_factor = design.has_free_factor
        self.largest_factor_sd = design.largest_factor_sd
        self.may_be_weak = design.problem.max_in_degree is None
        self.hubs = position.hubs
        self.taken = np.zeros(self.columns)

    def draw_priors(self, bint favours_hubs, uint64_t seed):
        """Returns the sd of the samples' factors."""
        self.counter = seed
        self.draw_groups()
        self.draw_source_shares(favours_hubs and 0 < self.stated_share < 1)
        self.draw_forms()
        self.pool_kinetics(0, 0, self.components)
        self.pool_kinetics(1, self.components, self.components + self.regulators)
        cdef double bad = 0
        read = 0.0
        for i in range(self.components):
            for sample in range(self.bad.shape[1]):
                bad += self.bad[i, sample]
                read += self.is_read(i, sample)
        self.bad_odds = self.chi_squared(2 + 2 * bad) / self.chi_squared(2 * (GOOD_CELLS + read))
        return self.draw_factor_sd()

    cdef void draw_groups(self):
        """A group's columns share a chance of being strong, and an sd. Each sd is twice the last, and a tenth as likely."""
        cdef vector[double] counts, squares, taken, log_weights
        counts.resize(self.groups.shape[0])
        squares = taken = counts
        self.taken[:] = 0
        for i in range(self.components):
            for column in range(self.columns):
                if self.weights[i, column] != 0 and not self.is_weak(i, column):
                    group = self.group_of[column]
                    lost = logistic(-self.kinetics[i, KEPT]) if self.is_per_step[column] else 1
                    self.taken[column] += isnan(self.stated_chance[i, column])
                    taken[group] += isnan(self.stated_chance[i, column])
                    counts[group] += 1
                    squares[group] += (self.weights[i, column] * lost) ** 2
        for group in range(self.groups.shape[0]):
            prior = &self.groups[group, 0]
            log_weights.clear()
            for k in range(<Index>prior[SD_COUNT]):
                sd = prior[USUAL_SD] * (1 << k)
                log_weights.push_back(-k * log(10) - counts[group] * log(sd) - 0.5 * squares[group] / sd**2)
            sd = prior[USUAL_SD] * (1 << self.choose(log_weights.data(), log_weights.size()))
            chance = self.beta(prior[PRIOR_PRESENT] + taken[group], prior[PRIOR_ABSENT] + prior[OPEN] - taken[group])
            for column in range(self.columns):
                if self.group_of[column] == group:
                    self.set_chance(column, chance)
                    self.slab_precision[column] = 1 / sd**2

    cdef void set_chance(self, Index column, double chance):
        self.chance[column] = min(chance + 1e-9, 1 - 1e-9) * (self.open_count[column] > 0)

    cdef (double, double) hub_prior(self):
        concentration = exp(self.hubs[1])
        return concentration, concentration * exp(-self.hubs[0]) * (1 / self.stated_share - 1)

    cdef double hub_posterior(self):
        """Its logarithm, with the sources' shares integrated out."""
        a, b = self.hub_prior()
        of_prior = log_beta(a, b)
        total = -0.5 * ((self.hubs[0] / SHIFT_SD) ** 2 + (self.hubs[1] / LOG_CONCENTRATION_SD) ** 2)
        for source in range(self.stream_count):
            if self.is_edge[source]:
                taken = self.taken[source]
                total += log_beta(a + taken, b + self.open_count[source] - taken) - of_prior
        return total if fabs(self.hubs[1]) < log(10) else -INFINITY

    cdef void draw_source_shares(self, bint favours_hubs):
        cdef Index step
        current = self.hub_posterior() if favours_hubs else 0
        for step in range(HUB_STEPS * favours_hubs):
            old = self.hubs[step % 2]
            self.hubs[step % 2] += 2 * self.uniform() * self.normal()
            proposed = self.hub_posterior()
            if self.accepts(proposed - current):
                current = proposed
            else:
                self.hubs[step % 2] = old
        a, b = self.hub_prior()
        for source in range(self.stream_count):
            if self.is_edge[source]:
                taken = self.taken[source]
                share = self.beta(a + taken, b + self.open_count[source] - taken) if favours_hubs else self.stated_share
                self.set_chance(source, share)

    cdef void draw_forms(self):
        """The chance and the size of a weak effect, and each shape's chance."""
        weak = 0.0
        absent = 0.0
        cdef double squares = 2 * LEAST_WEAK_SD * MOST_WEAK_SD
        self.shape_cdf[:] = CURVED_COUNT
        self.shape_cdf[0] = STRAIGHT_COUNT
        for source in range(self.stream_count):
            absent += self.is_edge[source] * (self.open_count[source] - self.taken[source])
            for i in range(self.components * self.is_edge[source]):
                if self.weights[i, source] != 0:
                    self.shape_cdf[self.shape_of(i, source)] += 1
                    weak += self.is_weak(i, source)
                    squares += self.is_weak(i, source) * self.weights[i, source] ** 2
        chance = self.may_be_weak * self.beta(WEAK_PRESENT + weak, WEAK_ABSENT + absent - weak)
        for source in range(self.stream_count):
            self.weak_chance[source] = chance * self.is_edge[source]
        sd = sqrt(squares / self.chi_squared(weak + 2))
        self.fit.weak_precision = min(max(sd, LEAST_WEAK_SD), MOST_WEAK_SD) ** -2
        total = 0.0
        for shape in range(self.shape_count):
            total = self.shape_cdf[shape] = total + self.chi_squared(2 * self.shape_cdf[shape])
        for shape in range(self.shape_count):
            self.shape_cdf[shape] /= total

    cdef void pool_kinetics(self, Index kind, Index first, Index end):
        """The levels whose readings vary share a mean and an sd. So do the activities that have targets.

        The prior of those is normal and scaled inverse chi-squared, worth one node for the mean and six for the sd.
        Half of the usual variance is shared.
        """
        cdef Index k
        cdef double total, squares
        cdef vector[Index] seen
        for node in range(first, end):
            if self.regulates(node - first) if kind else self.varies[node]:
                seen.push_back(node)
        for k in range(KINETICS):
            usual = self.usual_kinetics[kind, 0, k]
            count = 1.0
            total = 0.0
            squares = 2 * self.usual_kinetics[kind, 1, k] ** 2
            for node in seen:
                if self.is_pooled[node, k]:
                    count += 1
                    total += self.kinetics[node, k] - usual
                    squares += (self.kinetics[node, k] - usual) ** 2
            variance = (squares - total * total / count) / self.chi_squared(count + 5)
            mean = usual + total / count + sqrt(variance / count) * self.normal()
            for node in range(first, end):
                if self.is_pooled[node, k]:
                    self.kinetics_mean[node, k] = mean
                    self.kinetics_sd[node, k] = sqrt(variance)

    cdef double draw_factor_sd(self):
        cdef double[FACTOR_SDS] sds, log_likelihood
        cdef Index k
        count = 0.0
        squares = 0.0
        for sample in range(self.factors.shape[0]):
            if not self.has_free_factor[sample]:
                count += 1
                squares += self.factors[sample] ** 2
        for k in range(FACTOR_SDS):
            sds[k] = self.largest_factor_sd * 0.03 ** (k / (FACTOR_SDS - 1.0)) + 1e-6
            log_likelihood[k] = -count * log(sds[k]) - 0.5 * squares / sds[k] ** 2
        sd = sds[self.choose(log_likelihood, FACTOR_SDS)]
        for sample in range(self.factors.shape[0]):
            if not self.has_free_factor[sample]:
                self.factor_precision[sample] = 1 / sd**2
        return sd

    def move_push(self, Index stream, long long[:, ::1] window, windows):
        """After a sweep. Draws an unrecorded push's window again."""
        cdef const long long[:, ::1] rows = windows.rows
        cdef const double[:, ::1] log_prior = windows.log_prior
        cdef double[:, ::1] evidence = np.empty_like(rows, float)
        cdef Index side
        totals = &self.gradient[0]  # of what the push adds to the log-likelihood, if it acts in all the rows before
        clear(totals, self.rows + 1)
        for column in range(self.columns):
            for i in range(self.components if self.stream_of_column[column] == stream else 0):
                for t in range(self.first_row[column], self.end_row[column] if self.weights[i, column] != 0 else 0):
                    push = self.weights[i, column] * (self.early[i, t] + self.late[i, t])
                    totals[t + 1] += push * (self.residual[i, t] + push * (self.streams[stream, t] - 0.5)) / self.variance[i, t]
        for t in range(self.rows):
            totals[t + 1] += totals[t]
        for side in range(2):
            for trajectory in range(rows.shape[0]):
                for time in range(rows.shape[1]):
                    begin = rows[trajectory, window[trajectory, 0] if side else time]
                    end = rows[trajectory, time if side else window[trajectory, 1]]
                    evidence[trajectory, time] = totals[max(begin, end)] - totals[begin]
            draw_shared(self, evidence, log_prior[side], window[:, side])
        self.place_push(stream, window, rows)

    cpdef place_push(self, Index stream, const long long[:, ::1] window, const long long[:, ::1] rows):
        """Makes it act within its window."""
        self.streams[stream] = 0
        for trajectory in range(rows.shape[0]):
            for t in range(rows[trajectory, window[trajectory, 0]], rows[trajectory, window[trajectory, 1]]):
                self.streams[stream, t] = 1


cdef double log_beta(double a, double b) noexcept:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


cpdef draw_shared(Random random, const double[:, ::1] evidence, const double[::1] log_prior, long long[:] chosen):
    """An option for each trajectory, from its evidence [trajectory, option]. Most keep to one that is shared."""
    count = evidence.shape[1]
    cdef double[:, ::1] own = np.add(evidence, log_prior)
    cdef double[::1] log_weights = np.array(log_prior)
    cdef vector[double] own_evidence
    for trajectory in range(own.shape[0]):
        own_evidence.push_back(log(OWN_TIME / (1 - OWN_TIME)) + log_sum_exp(&own[trajectory, 0], count))
        for option in range(count):
            log_weights[option] += log_sum_exp([evidence[trajectory, option], own_evidence[trajectory]], 2)
    shared = random.choose(&log_weights[0], count)
    for trajectory in range(own.shape[0]):
        chosen[trajectory] = shared
        if random.uniform() < logistic(own_evidence[trajectory] - evidence[trajectory, shared]):
            chosen[trajectory] = random.choose(&own[trajectory, 0], count)
