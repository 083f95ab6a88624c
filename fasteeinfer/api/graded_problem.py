"""What `Problem` makes of tables that describe a graded network."""

from fasteeinfer.models.graded.model import GradedModel

from .problem import Problem


class GradedProblem(Problem, GradedModel):  # type: ignore[misc]  # type checkers take a Problem for Boolean
    pass
