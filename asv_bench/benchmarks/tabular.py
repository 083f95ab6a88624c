"""General HMMs against hmmlearn, dynamax and QuantEcon, on the same dense arrays in double precision.

Each timing runs from a library's own model objects to every candidate's answer, and leaves out compilation.
`Build` times the making of fasteeinfer's, which copies and checks every row. `setup` fails unless a library's
answer agrees with fasteeinfer's.
"""

import numpy as np

import fasteeinfer as fe

STATES = [4, 64, 512]
CANDIDATES = {4: 1024, 64: 128, 512: 16}
STEPS, SYMBOLS, ACTIONS, DISCOUNT = 1000, 8, 4, 0.95


def distributions(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


class Filter:
    """The log-likelihood of one series under each candidate. There are no actions, as hmmlearn has none."""

    params = (STATES, ["fasteeinfer", "hmmlearn", "dynamax-vmap", "dynamax-map"])
    param_names, timeout = ("states", "library"), 300

    def setup(self, states, library):
        rng = np.random.default_rng(0)
        self.transitions = distributions(rng, CANDIDATES[states], states, states)
        self.emissions, self.initial = distributions(rng, states, SYMBOLS), distributions(rng, states)
        self.symbols = rng.integers(SYMBOLS, size=STEPS)
        self.problem = fe.TabularProblem(self.transitions[:, None], self.emissions, self.initial)
        self.data = fe.Data.from_arrays(self.problem, self.symbols)
        name, _, batching = library.partition("-")
        self.run = self.dynamax(batching) if batching else getattr(self, name)
        np.testing.assert_allclose(self.run(), self.fasteeinfer(), rtol=1e-10)

    def time_filter(self, states, library):
        self.run()

    def fasteeinfer(self):
        return fe.infer(self.problem, self.data, progress=False).log_likelihood

    def hmmlearn(self):
        from hmmlearn.hmm import CategoricalHMM

        model = CategoricalHMM(len(self.initial), n_features=SYMBOLS, implementation="scaling")
        model.startprob_, model.emissionprob_, scores = self.initial, self.emissions, []
        for model.transmat_ in self.transitions:
            scores.append(model.score(self.symbols[:, None]))
        return scores

    def dynamax(self, batching):
        import jax

        jax.config.update("jax_enable_x64", True)
        from dynamax.hidden_markov_model import hmm_filter

        @jax.jit
        def scores(initial, transitions, emissions, symbols):
            evidence = jax.numpy.log(emissions).T[symbols]

            def score(matrix):
                return hmm_filter(initial, matrix, evidence).marginal_loglik

            return jax.vmap(score)(transitions) if batching == "vmap" else jax.lax.map(score, transitions)

        arrays = jax.device_put((self.initial, self.transitions, self.emissions, self.symbols))
        return lambda: np.asarray(scores(*arrays))


class Solve:
    """Each candidate's decision problem, with Q accurate to 1e-9."""

    params = (STATES, ["fasteeinfer", "policy_iteration", "modified_policy_iteration"])
    param_names = ("states", "solver")

    def setup(self, states, solver):
        from quantecon.markov import DiscreteDP

        rng = np.random.default_rng(0)
        transitions = distributions(rng, CANDIDATES[states], ACTIONS, states, states)
        reward = rng.random((states, ACTIONS))
        problem = fe.TabularProblem(transitions, expert={"reward": reward.T[..., None], "discount": DISCOUNT})
        if solver == "fasteeinfer":
            self.run = lambda: fe.solve(problem, progress=False)
            return
        models = [DiscreteDP(reward, moves.transpose(1, 0, 2).copy(), DISCOUNT) for moves in transitions]
        self.run = lambda: [model.solve(solver, epsilon=1e-9).v for model in models]
        q = reward + DISCOUNT * models[-1].Q @ self.run()[-1]
        np.testing.assert_allclose(fe.solve(problem).q(len(models) - 1), q, rtol=0, atol=1e-9)

    def time_solve(self, states, solver):
        self.run()


class Infer:
    """Both stages: the `exact` likelihood of an expert's series, against QuantEcon feeding dynamax."""

    params = (STATES, ["fasteeinfer", "libraries-vmap", "libraries-map"])
    param_names, timeout = ("states", "library"), 300

    def setup(self, states, library):
        rng = np.random.default_rng(0)
        self.transitions = distributions(rng, CANDIDATES[states], ACTIONS, states, states)
        self.emissions, self.reward = distributions(rng, states, SYMBOLS), rng.random((states, ACTIONS))
        self.symbols, self.actions = rng.integers(SYMBOLS, size=STEPS), rng.integers(ACTIONS, size=STEPS)
        expert = {"reward": self.reward.T[..., None], "discount": DISCOUNT, "confidence": 0.75}
        problem = fe.TabularProblem(self.transitions, self.emissions, expert=expert)
        data = fe.Data.from_arrays(problem, self.symbols, self.actions)
        self.run = ours = lambda: fe.infer(problem, data, "exact", progress=False).log_likelihood
        if library != "fasteeinfer":
            self.run = self.libraries(states, library.partition("-")[2])
            np.testing.assert_allclose(self.run(), ours(), rtol=1e-10)

    def time_infer(self, states, library):
        self.run()

    def libraries(self, states, batching):
        import jax

        jax.config.update("jax_enable_x64", True)
        from dynamax.hidden_markov_model import hmm_filter
        from quantecon.markov import DiscreteDP

        @jax.jit
        def scores(transitions, policies, emissions, symbols, actions):
            def score(model):
                matrices, policy = model
                evidence = jax.numpy.log(emissions.T[symbols] * policy[actions])
                initial = jax.numpy.full(states, 1 / states)
                return hmm_filter(initial, None, evidence, lambda t: matrices[actions[t]]).marginal_loglik

            models = transitions, policies
            return jax.vmap(score)(models) if batching == "vmap" else jax.lax.map(score, models)

        models = [DiscreteDP(self.reward, p.transpose(1, 0, 2).copy(), DISCOUNT) for p in self.transitions]
        solver = "policy_iteration" if states < 512 else "modified_policy_iteration"  # the faster in `Solve`
        transitions, *series = jax.device_put((self.transitions, self.emissions, self.symbols, self.actions))

        def run():
            values = np.array([model.solve(solver, epsilon=1e-9).v for model in models])
            q = self.reward.T + DISCOUNT * (self.transitions @ values[:, None, :, None])[..., 0]
            best = q.max(1, keepdims=True) - q <= 1e-6 * np.ptp(self.reward)
            policies = 0.75 * best / best.sum(1, keepdims=True) + 0.25 / ACTIONS
            return np.asarray(scores(transitions, policies, *series))

        return run


class Build:
    """A problem from arrays: with one action as in `Filter`, and with several as in `Solve`."""

    params = (STATES, [1, ACTIONS])
    param_names = ("states", "actions")

    def setup(self, states, actions):
        transitions = distributions(np.random.default_rng(0), CANDIDATES[states], actions, states, states)
        self.run = lambda: fe.TabularProblem(transitions)

    def time_build(self, states, actions):
        self.run()
