"""Adjust what Griffe reads from the source to what a user should see in the reference."""

import pkgutil

import griffe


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

    def on_attribute_instance(self, *, attr, **_):
        """An elementwise function is a callable record, which gets its docstring when it is made."""
        if attr.parent.is_module and str(attr.value).startswith("Elementwise("):
            values = griffe.Parameter("values", kind=griffe.ParameterKind.var_positional)
            docstring = griffe.Docstring(pkgutil.resolve_name(attr.path).__doc__, parser="google")
            function = griffe.Function(attr.name, parameters=griffe.Parameters(values), docstring=docstring)
            attr.parent.set_member(attr.name, function)
