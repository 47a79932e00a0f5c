"""Each tool's version of the workloads.

A module has `MODELS`, and `run(name, data, draws, seed, **mode)`, which returns the draws by variable, shaped
(chain, draw, ...), the number of divergences, and a function that measures the CPU seconds of one gradient.
The model "trivial" is run first, so that what a process loads once is not charged to the workload.
"""
