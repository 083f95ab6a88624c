# The probability of a look-ahead expert's choices, as `GradedEnvironment.action_values` defines their values.

cdef enum:
    FAR = 1 << 30  # the distance of a component that cannot reach the reward in time
    MOST_SOURCES = 64  # of a reward's term: more than any truth table could hold
cdef double LEAST_TERM = -200  # IMPOSSIBLE in inference/lookahead.py


cdef class Choices(Regulators):
    """With no expert, no component is `near`, and nothing here is used. Arrays of plans end with no action."""

    cdef unsigned char[::1] near
    cdef int[::1] distance
    cdef double[::1] terms, proposed_terms  # [row]
    # See `Plans` in engines/graded/expert.py
    cdef const long long[::1] taken, horizons, first_term, arity
    cdef const long long[:, ::1] sources
    cdef const double[::1] costs, discounts, ties, middle
    cdef const double[:, ::1] tables
    cdef const double[:, :, ::1] planned_multiplier, planned_shift, planned_held, planned_pinned
    cdef const double[:, :, :, ::1] planned_streams
    cdef const unsigned char[:, ::1] moves_component, moves_stream
    cdef const unsigned char[::1] is_rewarded
    cdef bint greedy
    cdef double cost_range
    cdef Index no_action, horizon
    # Who chose in each row
    cdef const long long[::1] goal_of_row, goals
    cdef const double[::1] confidence
    cdef double heat, rounding
    # The look ahead is kept, and only what follows from a move is computed again.
    cdef double[:, :, :, ::1] levels_ahead, activities_ahead, chances_ahead  # [component, step, action, row]
    cdef int[:, :, ::1] case_ahead  # [component, step, action]: `no_action` until the action's effects arrive
    cdef long long[:, ::1] latest_move  # [steps ahead, component]: the number of the last move that it reflects
    cdef long long moves
    # Work space
    cdef double[:, :, ::1] values
    cdef int[:, ::1] inputs_of
    cdef int[::1] input_count

    def __init__(self, design, position, plans):
        Regulators.__init__(self, design, position)
        self.near = np.zeros(self.components, np.uint8)
        self.terms, self.proposed_terms = np.zeros((2, self.rows))
        self.goals = np.zeros(0, np.longlong)
        self.latest_move = np.zeros((1 + (plans.horizons.max() if plans else 0), self.components), np.longlong)
        if plans is None:
            return
        self.taken = plans.taken
        self.horizons = plans.horizons
        self.first_term = plans.first_term
        self.arity = plans.arity
        self.sources = plans.sources
        self.costs = plans.costs
        self.discounts = plans.discounts
        self.ties = plans.ties
        self.middle = plans.middle
        self.tables = plans.tables
        self.planned_multiplier = plans.multiplier
        self.planned_shift = plans.shift
        self.planned_streams = plans.streams
        self.planned_held = plans.held
        self.planned_pinned = plans.pinned
        self.moves_component = plans.moves_component
        self.moves_stream = plans.moves_stream
        self.no_action = len(plans.costs)
        self.is_rewarded = np.isin(range(self.components), plans.sources).view(np.uint8)
        self.greedy = plans.greedy
        self.cost_range = np.ptp(plans.costs)
        self.distance, self.input_count = np.zeros((2, self.components), np.intc)
        self.inputs_of = np.zeros(position.weights.shape, np.intc)
        self.values = np.zeros((len(plans.horizons), len(plans.costs), self.rows))
        shape = self.components, plans.horizons.max(), len(plans.costs) + 1, self.rows
        self.case_ahead = np.zeros(shape[:3], np.intc)
        self.levels_ahead, self.activities_ahead, self.chances_ahead = np.zeros((3, *shape))

    def explain(self, goal_of_row, confidence, double heat):
        """A row's goal is -1 unless an expert chose there. The choices' log-probability is multiplied by `heat`."""
        self.goal_of_row = goal_of_row
        self.goals = np.unique(goal_of_row[goal_of_row >= 0])
        self.confidence = confidence
        self.heat = heat

    def survey(self, double rounding):
        """Under every goal: Q[goal, action, row], and the chance [goal, row] that a best action is the one taken."""
        cdef double[:, ::1] shares = np.empty((self.horizons.shape[0], self.rows))
        self.goals = np.arange(len(shares), dtype=np.longlong)
        self.rounding = rounding
        with nogil:
            self.note_all_moved()
            self.set_values()
            for goal in range(shares.shape[0]):
                for t in range(self.rows):
                    shares[goal, t] = self.share_of_best(goal, t)
        return np.array(self.values), np.asarray(shares)

    def log_terms(self):
        """[row], at the position as it is now."""
        self.note_all_moved()
        self.score(self.terms)
        return np.array(self.terms)

    cdef void note_move(self, Index i) noexcept nogil:
        self.moves += 1
        self.latest_move[0, i] = self.moves

    cdef void note_all_moved(self) noexcept nogil:
        self.moves += 1
        self.latest_move[0] = self.moves
        self.find_distances()

    cdef void find_distances(self) noexcept nogil:
        """The steps that each component takes to act on a reward that somebody is after."""
        self.near[:] = False
        self.horizon = 0
        if self.goals.shape[0] == 0:
            return
        self.distance[:] = FAR
        for place in range(self.goals.shape[0]):
            self.horizon = max(self.horizon, self.horizons[self.goals[place]])
            for term in range(self.first_term[self.goals[place]], self.first_term[self.goals[place] + 1]):
                for k in range(self.arity[term]):
                    self.distance[self.sources[term, k]] = 0
        for steps in range(self.horizon + 1):
            for i in range(self.components):
                if self.distance[i] != steps:
                    continue
                self.near[i] = True
                self.input_count[i] = 0
                for column in range(self.columns if steps < self.horizon else 0):
                    if self.weights[i, column] != 0 and not self.regulators <= column < self.hidden:
                        self.inputs_of[i, self.input_count[i]] = column
                        self.input_count[i] += 1
                        if column < self.regulators:
                            source = self.component_of_stream[column]
                            self.distance[source] = min(self.distance[source], steps + 1)

    cdef inline const double* activity_before(self, Index i, Index action, Index step) noexcept nogil:
        if step == 0:
            return &self.streams[self.activity_of(i), 0]
        return &self.activities_ahead[i, step - 1, self.case_ahead[i, step - 1, action], 0]

    cdef inline bint is_reached(self, Index i, Index action, Index step) noexcept nogil:
        """Whether the action can have made any difference to the component by the end of this step."""
        cdef Index k
        if self.moves_component[action, i] or (step and self.case_ahead[i, step - 1, action] == action):
            return True
        for k in range(self.input_count[i]):
            stream = self.stream_of_column[self.inputs_of[i, k]]
            if stream >= self.hidden:
                if self.moves_stream[action, stream - self.hidden]:
                    return True
            elif step and self.case_ahead[self.component_of_stream[stream], step - 1, action] == action:
                return True
        return False

    cdef void look_ahead(self, Index i, Index step) noexcept nogil:
        """Under every action, unless neither the component nor a regulator has moved since the last time."""
        cdef Index k, column
        cdef long long latest = self.latest_move[step, i]
        for k in range(self.input_count[i]):
            column = self.inputs_of[i, k]
            if column < self.hidden:
                latest = max(latest, self.latest_move[step, self.component_of_stream[column]])
        if latest == self.latest_move[step + 1, i]:
            return
        self.latest_move[step + 1, i] = latest
        for action in range(self.no_action + 1):
            self.case_ahead[i, step, action] = action if self.is_reached(i, action, step) else self.no_action
            if self.case_ahead[i, step, action] != action:
                continue
            self.move_level_ahead(i, action, step, &self.levels_ahead[i, step, action, 0])
            if self.activity_of(i) >= 0:
                self.move_activity_ahead(i, action, step, &self.activities_ahead[i, step, action, 0])
            if self.is_rewarded[i]:
                self.set_chance_on(i, action, step)

    cdef Vectorised move_level_ahead(self, Index i, Index action, Index step, Out out) noexcept nogil:
        cdef Index k, column
        plan = action if step == 0 else self.no_action
        kept = logistic(self.kinetics[i, KEPT])
        before = &self.levels[i, 0]
        if step:
            before = &self.levels_ahead[i, step - 1, self.case_ahead[i, step - 1, action], 0]
        clear(out, self.rows)
        for k in range(self.input_count[i]):
            column = self.inputs_of[i, k]
            stream = self.stream_of_column[column]
            first = self.first_row[column]
            if stream >= self.hidden:
                source = &self.planned_streams[action, min(step, 1), stream - self.hidden, first]
                if not self.is_edge[stream]:  # a push acts in proportion, which saves the divisions
                    add_scaled(self.weights[i, column], source, out + first, self.end_row[column] - first)
                    continue
            else:
                source = self.activity_before(self.component_of_stream[stream], action, step)
            add_effect(&self.shapes[stream, self.shape_of(i, column), 0], self.weights[i, column], source, out, self.rows)
        for t in range(self.rows):
            resting = self.planned_multiplier[plan, i, t] * out[t] + self.planned_shift[plan, i, t]
            out[t] = resting + kept * (1 - self.planned_held[plan, i, t]) * (before[t] - resting)

    cdef Vectorised move_activity_ahead(self, Index i, Index action, Index step, Out out) noexcept nogil:
        stream = self.activity_of(i)
        plan = action if step == 0 else self.no_action
        kept = logistic(self.kinetics[self.components + stream, KEPT])
        none = self.none[i]
        before = self.activity_before(i, action, step)
        levels = &self.levels_ahead[i, step, action, 0]
        pinned = &self.planned_pinned[plan, stream, 0]
        for t in range(self.rows):
            free = kept * before[t] + (1 - kept) * levels[t]
            held = none if pinned[t] == AT_NONE else levels[t]
            out[t] = free if pinned[t] == FREE else held

    cdef void set_chance_on(self, Index i, Index action, Index step) noexcept nogil:
        """A component is on by its chance, given a step's noise, of being above its middle level."""
        out = &self.chances_ahead[i, step, action, 0]
        cdef double[SHAPE_SIZE] shape = [self.middle[i], 0.8 * exp(-self.kinetics[i, PROCESS_NOISE] / 2), 0.5, -0.5]
        clear(out, self.rows)
        add_effect(shape, 1, &self.levels_ahead[i, step, action, 0], out, self.rows)

    cdef Vectorised add_reward(self, Index term, Index action, Index step, double weight, double* values) noexcept nogil:
        """Its expectation, but for a constant that no choice depends on."""
        table = &self.tables[term, 0]
        cdef const double* chances[MOST_SOURCES]
        for k in range(self.arity[term]):
            source = self.sources[term, k]
            chances[k] = &self.chances_ahead[source, step, self.case_ahead[source, step, action], 0]
        if self.arity[term] == 1:
            add_scaled(weight * (table[1] - table[0]), chances[0], values, self.rows)
            return
        for t in range(self.rows):
            values[t] += weight * expectation(table, self.arity[term], chances, t)

    cdef void set_values(self) noexcept nogil:
        for step in range(self.horizon):
            for i in range(self.components):
                if self.distance[i] < self.horizon - step:
                    self.look_ahead(i, step)
        for place in range(self.goals.shape[0]):
            goal = self.goals[place]
            for action in range(self.costs.shape[0]):
                self.values[goal, action] = -self.costs[action]
                weight = 1
                for step in range(self.horizons[goal]):
                    for term in range(self.first_term[goal], self.first_term[goal + 1]):
                        self.add_reward(term, action, step, weight, &self.values[goal, action, 0])
                    weight *= self.discounts[goal]

    cdef inline (double, double) extremes(self, Index goal, Index t) noexcept nogil:
        cdef double worst = INFINITY, best = -INFINITY
        for action in range(self.costs.shape[0]):
            worst = min(worst, self.values[goal, action, t])
            best = max(best, self.values[goal, action, t])
        return worst, best

    cdef inline double share_of_best(self, Index goal, Index t) noexcept nogil:
        """An action's weight is 1 if it ties with the best, and falls nearly exponentially with its shortfall."""
        cdef double weight
        total = 0.0
        chosen = 0.0
        worst, best = self.extremes(goal, t)
        scale = 0.25 / (self.rounding * (best - worst + self.cost_range) + 1e-300)
        for action in range(self.costs.shape[0]):
            weight = 1 / (1 + scale * max(best - self.values[goal, action, t] - self.ties[goal], 0.0))
            weight = (weight * weight) * (weight * weight)
            total += weight
            chosen = weight if action == self.taken[t] else chosen
        return chosen / total

    cdef inline double log_softmax(self, Index goal, Index t) noexcept nogil:
        total = 0.0
        best = self.extremes(goal, t)[1]
        for action in range(self.costs.shape[0]):
            total += exp(self.confidence[t] * (self.values[goal, action, t] - best))
        return self.confidence[t] * (self.values[goal, self.taken[t], t] - best) - log(total)

    cdef void score(self, double[::1] terms) noexcept nogil:
        """[row]: equations (6) and (7), as `log_policy` has them."""
        self.set_values()
        for t in range(self.rows):
            goal = self.goal_of_row[t]
            sure = self.confidence[t]
            if goal < 0:
                term = 0
            elif self.greedy:
                term = log((1 - sure) / self.costs.shape[0] + sure * self.share_of_best(goal, t))
            else:
                term = self.log_softmax(goal, t)
            terms[t] = self.heat * max(term, LEAST_TERM)


cdef double expectation(const double* table, Index count, const double** chances, Index t) noexcept nogil:
    """Of a truth table over so many independent components, the first being the top bit."""
    if count == 0:
        return table[0]
    low = expectation(table, count - 1, chances + 1, t)
    high = expectation(table + (1 << count - 1), count - 1, chances + 1, t)
    return low + chances[0][t] * (high - low)
