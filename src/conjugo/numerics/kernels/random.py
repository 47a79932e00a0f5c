"""Random numbers from xoshiro256++ (Blackman and Vigna). The state is four uint64 values, not all zero."""

import math
from typing import Any

from numba import uint64

from conjugo.native.export import kernel


@kernel
def next_bits(random: Any) -> Any:
    first, second, third, fourth = random[0], random[1], random[2], random[3]
    total = first + fourth
    third ^= first
    fourth ^= second
    random[0] = first ^ fourth
    random[1] = second ^ third
    random[2] = third ^ (second << uint64(17))
    random[3] = (fourth << uint64(45)) | (fourth >> uint64(19))
    return ((total << uint64(23)) | (total >> uint64(41))) + first


@kernel
def uniform(random: Any) -> float:
    """Uniform on the open interval (0, 1), so its logarithm is finite."""
    return ((next_bits(random) >> uint64(12)) + 0.5) * 2.0**-52


@kernel
def normal_pair(random: Any) -> tuple[float, float]:
    """Two independent standard normals, by Marsaglia's polar method."""
    while True:
        first = 2.0 * uniform(random) - 1.0
        second = 2.0 * uniform(random) - 1.0
        square = first * first + second * second
        if square < 1.0:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            return first * factor, second * factor


@kernel
def normal(random: Any) -> float:
    return normal_pair(random)[0]


@kernel
def fill_normal(random: Any, values: Any, size: int) -> None:
    index = 0
    while index < size:
        values[index], spare = normal_pair(random)
        if index + 1 < size:
            values[index + 1] = spare
        index += 2
