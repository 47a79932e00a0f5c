from conjugo.reduce.plan import Reduction


def merge_rows(work: Reduction) -> None:
    """No rule yet."""
