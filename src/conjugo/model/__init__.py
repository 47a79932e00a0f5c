"""A model as data: named variables, their dimensions, and the checks made as they are declared."""

from conjugo.model.builder import ModelBuilder
from conjugo.model.dimensions import Dims, element_names
from conjugo.model.space import Space
from conjugo.model.structure import Factor, Observation, Parameter, Structure
