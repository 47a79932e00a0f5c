"""Adjust what Griffe reads from the source to what a user should see in the reference."""

import griffe

import conjugo
from conjugo.ir import Elementwise


class Signatures(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        # Docstrings say what each parameter takes, where most annotations are `Any`.
        for parameter in func.parameters:
            parameter.annotation = None
        if str(func.returns) in ("Any", "None"):
            func.returns = None
        # `*unnamed` only catches a parameter that must be passed by name.
        if "unnamed" in func.parameters:
            del func.parameters["unnamed"]

    def on_package(self, *, pkg, **_):
        """An elementwise function is a callable record, which gets its docstring when it is made."""
        for name in conjugo.__all__:
            record = getattr(conjugo, name)
            if isinstance(record, Elementwise):
                values = griffe.Parameter("values", kind=griffe.ParameterKind.var_positional)
                docstring = griffe.Docstring(record.__doc__, parser="google")
                pkg.del_member(name)
                pkg.set_member(
                    name, griffe.Function(name, parameters=griffe.Parameters(values), docstring=docstring)
                )
