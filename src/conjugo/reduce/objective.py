from conjugo.reduce.plan import Reduction


def resolve_priors(work: Reduction) -> None:
    """No rule yet."""
