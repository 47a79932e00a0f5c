"""Regression models from formulas such as `y ~ x + (1 + x | g)`."""

from conjugo.formula import growing  # which tells `update` how a formula takes new rows
from conjugo.formula.encoder import DataWarning, FormulaEncoder, encoder_from_state
from conjugo.formula.regression import regress
