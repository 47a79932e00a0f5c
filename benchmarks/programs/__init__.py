"""A folder of Stan programs, each held against stanli: python -m benchmarks.programs FOLDER"""
