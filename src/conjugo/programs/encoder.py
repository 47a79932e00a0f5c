"""What a model remembers of the program that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.model.encoding import Encoder
from conjugo.storage.fields import text, texts


class ProgramEncoder(Encoder):
    """A program's data are worked into its model as it is read, so they cannot be replaced afterwards."""

    def __init__(
        self, language: str, order: Sequence[str], priors: Mapping[str, str], notes: Sequence[str] = ()
    ) -> None:
        self.language, self.order, self.priors = language, tuple(order), dict(priors)
        self.notes = tuple(notes)

    def __call__(self, new: Any) -> Any:
        if new is not None:
            raise ConjugoError(
                f"A model from a {self.language} program takes no new rows. Read the program again with all "
                "the data, and let it generate any predictions."
            )
        return None

    def to_state(self) -> dict[str, Any]:
        lists = {"order": list(self.order), "notes": list(self.notes)}
        return {"language": self.language, "priors": dict(self.priors), **lists}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "ProgramEncoder":
        priors = {text(name): text(prior) for name, prior in state["priors"].items()}
        return cls(text(state["language"]), texts(state["order"]), priors, texts(state["notes"]))
