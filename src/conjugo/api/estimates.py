"""The methods of `Model` that give point estimates."""

from conjugo.model import ModelBuilder
from conjugo.model.encoding import Encoder


class Estimates(ModelBuilder):
    encoder = Encoder()
