from conjugo.reduce.plan import Reduction


def compress_normal_rows(work: Reduction) -> None:
    """No rule yet."""


def integrate_gaussian(work: Reduction) -> None:
    """No rule yet."""
