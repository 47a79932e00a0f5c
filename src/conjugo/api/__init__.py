"""`Model` and `Fit`, whose methods only pass work to the layers below."""

from conjugo.api.fit import Fit
from conjugo.api.model import Model
