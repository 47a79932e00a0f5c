"""The algebra: analyses and rules that turn a model into a smaller one, and the Plan that records them."""

from conjugo.reduce.plan import Plan
from conjugo.reduce.planner import make_plan
