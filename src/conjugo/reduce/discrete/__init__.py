from conjugo.reduce.plan import Reduction


def sum_out(work: Reduction) -> None:
    """No rule yet."""
