"""Prints the headline tables: `python race.py [--seed N] [WORKLOAD ...]`, or `make race`."""

import argparse

from benchmarks import races, real_networks, workloads

GRADED = "ten", "hundred"
GRADED_METHODS = "fasteeinfer", "dyn_trees", "ridge"


def boolean_cell(name, kind):
    if name not in kind.params:
        return ""
    ours, theirs = races.race(workloads.named(name), kind.baseline, *kind.plans[name], kind.blank)
    return f"{float(f'{1e3 * ours:.3g}'):,g} ms, {theirs / ours:,.{int(theirs < 10 * ours)}f}x"


def graded_cell(name, method):
    found = real_networks.measure(method, real_networks.cases(name))
    return f"{found['seconds']:.2g} s, area {found['area']:.2f}"


def print_table(headings, names, cell, columns):
    if names:
        print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name in names:
        print(f"| {name} | {' | '.join(cell(name, column) for column in columns)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*races.UsersCall.params, *GRADED], metavar="WORKLOAD")
    parser.add_argument("--seed", type=int, default=workloads.SEED, help="of the Boolean workloads")
    arguments = parser.parse_args()
    workloads.SEED = arguments.seed
    print_table(
        [
            "workload",
            "the users' call, against JAX",
            "`exact`, against JAX",
            "`exact`, against the libraries",
        ],
        [name for name in arguments.names if name not in GRADED],
        boolean_cell,
        [races.UsersCall, races.MatrixFreeJax, races.DenseLibraries],
    )
    print_table(
        ["genes", "graded", "trees in the manner of dynGENIE3", "lagged ridge"],
        [name for name in arguments.names if name in GRADED],
        graded_cell,
        GRADED_METHODS,
    )
