from conjugo.reduce.plan import Reduction


def non_centre(work: Reduction) -> None:
    """No rule yet."""
