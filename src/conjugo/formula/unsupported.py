"""What R's packages have and formulas here lack. Such a name is refused as that, never as a misspelling."""

from collections.abc import Iterable

from conjugo.errors import ConjugoError

_BY_HAND = "Write the model by hand, with cj.Model."
_PARTS = "Join the parts of a formula with ;, as in 'y ~ x; sigma ~ x'."


def _each(names: str, remedy: str = _BY_HAND) -> dict[str, str]:
    return dict.fromkeys(names.split(), remedy)


_LACKING = {
    "function": {
        **_each("cr rcs pspline", "For a smooth curve, write s(x) or ns(x, df=4)."),
        **_each("te ti", "For a tensor product, write t2(x, z)."),
        **_each("ma arma cosy unstr fcor sar cs cse mmc re"),
        **_each("frailty frailty.gaussian frailty.gamma cluster", "For a normal frailty, write (1 | g)."),
        **_each("bf brmsformula mvbf lf", _PARTS),
        **_each("nlf", "Only the first part of a formula can be nonlinear."),
        **_each("set_mecor", "The true values of several me() terms are always correlated."),
        **_each(
            "SSasymp SSasympOff SSasympOrig SSbiexp SSfol SSfpl SSgompertz SSlogis SSmicmen SSweibull",
            "Write the curve out as arithmetic, with nonlinear=True.",
        ),
    },
    "response option": {
        **_each("subset index dec thres cat vreal vint bhaz"),
        **_each("rate", "Add offset(log(exposure)) to the right side."),
    },
    "group option": _each("by pw dist"),
    "parameter": {
        **_each("disc xi ndt bs bias theta"),
        **_each("quantile", "Choose one with the family, as in quantile(0.9)."),
    },
    "family": _each(
        "logistic_normal zero_inflated_asym_laplace wiener frechet gen_extreme_value "
        "inverse_gaussian shifted_lognormal geometric discrete_weibull com_poisson xbeta mixture custom "
        "hurdle_cumulative negbinomial2 nbinom1 truncated_poisson truncated_nbinom2 genpois compois "
        "tweedie ordbeta quasipoisson quasibinomial loglogistic"
    ),
}
_SLIP = 0.85  # how alike two spellings must be for one to be taken as a slip for the other


def squeezed(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def check_supported(kind: str, name: str) -> None:
    """Call this only for a name that is not among ours."""
    if name in _LACKING[kind]:
        raise ConjugoError(
            f"The {kind} {name!r}, which R's packages have, is not supported here. {_LACKING[kind][name]}"
        )


def unknown_choice(kind: str, name: str, ours: Iterable[str]) -> ConjugoError:
    """The error for a name that is not among `ours`. It suggests another only for a slip of the pen."""
    from difflib import get_close_matches

    ours = list(ours)
    spellings = {squeezed(choice): choice for choice in [*_LACKING[kind], *ours]}
    for close in get_close_matches(squeezed(name), spellings, n=1, cutoff=_SLIP):
        if spellings[close] in ours:
            return ConjugoError(f"There is no {kind} {name!r}. Did you mean {spellings[close]!r}?")
        check_supported(kind, spellings[close])
    return ConjugoError(f"There is no {kind} {name!r}. Choose from {', '.join(ours)}.")
