"""Counts the operations in a program's matrix products. XLA's own count takes a loop once."""

import math
from typing import Any

import jax


def count_operations(program: Any, loop_steps: int) -> int:
    """`program` is a jaxpr, in which every `while` is taken to run `loop_steps` times."""
    total = 0
    for equation in program.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (summed, _), _ = settings["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * equation.outvars[0].aval.size
        nested = [leaf for leaf in jax.tree.leaves(settings) if hasattr(leaf, "eqns")]
        counts = [count_operations(inner, loop_steps) for inner in nested]
        times = settings["length"] if name == "scan" else loop_steps if name == "while" else 1
        total += max(counts) if name == "cond" else times * sum(counts)
    return total
