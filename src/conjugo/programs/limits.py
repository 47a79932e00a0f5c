"""How large a program may be, and how much work reading it may take. The manual states these."""

import math
from collections.abc import Iterable

from conjugo.errors import ConjugoError

MOST_CHARACTERS = 500_000  # in a program, with all that it includes
MOST_DATA_BYTES = 1 << 30
DEEPEST = 120  # statements and expressions inside one another
DEEPEST_CALLS = 50
MOST_ELEMENTS = 50_000_000  # in one value, over all the iterations of the loops around it
MOST_ITERATIONS = 20_000_000  # of one nest of loops
MOST_REPEATS = 50_000  # of a while loop on data
MOST_TRIES = 100  # of a while loop that waits for a random draw
MOST_LINKS = 10_000_000  # between the values of one recurrence
MOST_STEPS = 2_000_000  # statements and expressions run. A vectorised loop runs each only once.
MOST_NODES = 50_000  # of those, the ones that depend on parameters
MOST_WORK = 2_000_000_000  # elements computed from data, in all
MOST_OPERATIONS = 100_000_000_000  # in one function of data, such as a product of matrices


def check_size(shape: Iterable[int]) -> None:
    size = math.prod(max(int(length), 1) for length in shape)
    if size > MOST_ELEMENTS:
        raise ConjugoError(
            f"This needs {size:,} numbers, counting every iteration of the loops around it, and the limit is "
            f"{MOST_ELEMENTS:,}."
        )


class Budget:
    """The work done so far."""

    def __init__(self) -> None:
        self.steps = self.nodes = self.work = 0

    def spend(self, *, nodes: int = 0, work: int = 0) -> None:
        """Count one step."""
        self.steps += 1
        self.nodes += nodes
        self.work += work
        if self.steps > MOST_STEPS:
            raise ConjugoError(
                f"The program runs more than {MOST_STEPS:,} operations one at a time, which is the limit. "
                "Check that its loops end, or compute this part beforehand and pass it as data."
            )
        if self.nodes > MOST_NODES:
            raise ConjugoError(
                f"The model has more than {MOST_NODES:,} separate operations on parameters, which is the "
                "limit. Write a recursive function as a loop, and give ragged matrices fewer sizes."
            )
        if self.work > MOST_WORK:
            raise ConjugoError(f"The program computes more than {MOST_WORK:,} numbers, which is the limit.")
