"""`Model` and `Fit`, whose methods only pass work to the layers below.

A method imports what only it needs, since loading them all would add a third to the time of `import`.
"""

from conjugo.api.fit import Fit
from conjugo.api.model import Model
