"""Opening a saved fit. It may hold a formula's state, so this sits above the formula layer."""

from conjugo.api import Fit
from conjugo.api.storage import options_from
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument
from conjugo.formula import encoder_from_state
from conjugo.formula.migration import migrated
from conjugo.model.encoding import Encoder
from conjugo.programs.encoder import ProgramEncoder
from conjugo.progress import showing
from conjugo.storage import read_fit


@showing("Loading")
def load(path: PathArgument) -> Fit:
    """The fit that `fit.save` wrote. Opening it runs no code from the file.

    Args:
        path: The file.

    Returns:
        The fit, which can still predict and be updated.
    """
    posterior, settings, state, sources = read_fit(path)
    try:
        options = options_from(settings)
        if state is None or "language" in state:
            encoder = Encoder() if state is None else ProgramEncoder.from_state(state)
        else:
            encoder = encoder_from_state(migrated(state, posterior.model))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ConjugoError(f"{path} is damaged: {error}") from None
    encoder.sources = sources
    return Fit(posterior, options, encoder)
