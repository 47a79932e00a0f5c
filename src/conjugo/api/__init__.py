"""`Model` and `Fit`, whose methods only pass work to the layers below.

A method imports what only it needs, which keeps `import conjugo` quick.
"""

from conjugo.api.fit import Fit
from conjugo.api.model import Model
