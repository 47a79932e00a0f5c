"""Directed acyclic graphs: independence questions and drawings."""

from conjugo.graphs.graph import Graph, OpenPath
from conjugo.graphs.nodes import Node

__all__ = ["Graph", "Node", "OpenPath"]
