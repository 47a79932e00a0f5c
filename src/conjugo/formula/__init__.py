"""Regression models from formulas such as `y ~ x + (1 + x | g)`."""

from conjugo.formula.encoder import FormulaEncoder, encoder_from_state
from conjugo.formula.regression import DataWarning, regress
