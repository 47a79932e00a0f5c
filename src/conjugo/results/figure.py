"""The Matplotlib figure that every plot is returned as. Import it only to draw: Matplotlib loads slowly."""

import io
import os
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from conjugo.files import write_file


class NotebookFigure(Figure):
    """A notebook shows a cell's value and then every open figure, so one that is the value closes itself."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """As matplotlib's, but a write that fails leaves the old file whole."""
        suffix = os.path.splitext(fname)[1][1:] if isinstance(fname, str | os.PathLike) else ""
        if not suffix:
            super().savefig(fname, **options)
            return
        image = io.BytesIO()
        options["format"] = options.get("format") or suffix
        super().savefig(image, **options)
        write_file(fname, image.getvalue())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        from matplotlib import pyplot

        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        image = io.BytesIO()
        self.savefig(image, format="png")
        return {"image/png": image.getvalue()}
