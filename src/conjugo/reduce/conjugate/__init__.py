from conjugo.reduce.plan import Reduction


def integrate_conjugate(work: Reduction) -> None:
    """No rule yet."""
