"""Stan programs' densities at given values, and random programs of loops with a twin in plain Python."""

import math
import random

import numpy as np

import conjugo as cj
from conjugo import ir
from conjugo.codegen.program import Program

SIZE = 5


def log_density(model, **values):
    return float(ir.evaluate([model.structure.log_joint], values)[0])


def quantity(model, name, **values):
    return ir.evaluate([model.structure.quantity(name)], values)[0]


def compiled(model, name, value):
    """The log density and its gradient in one parameter, by native code."""
    symbol, density = model.structure.parameters[name].symbol, model.structure.log_joint
    return Program([symbol], density, ir.gradient(density, [symbol]), calls=1).instance()(value)


def node_count(model):
    """Those inside the steps of scans too."""
    nodes = ir.walk([model.structure.log_joint, *model.structure.derived.values()])
    return len(nodes) + sum(len(ir.walk(node.attr.results)) for node in nodes if node.op == "scan")


def refusal(program, data=None):
    try:
        cj.from_stan(program, data)
    except cj.ConjugoError as error:
        return str(error)
    raise AssertionError("The program was accepted.")


class RandomLoops:
    """Each method gives a pair: Stan, and Python whose arrays have a spare element 0."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0
        self.counters, self.locals = [], []
        stan, python = self.block(3, in_loop=False)
        self.stan = f"""
            functions {{
              real first_above(vector v, real c) {{
                for (i in 1:size(v)) if (v[i] > c) return v[i] * i;
                return c;
              }}
            }}
            data {{ array[{SIZE}] int g; vector[{SIZE}] d; }}
            parameters {{ vector[{SIZE}] p; }}
            transformed parameters {{
              vector[{SIZE}] a = d; vector[{SIZE}] b = p; matrix[{SIZE}, {SIZE}] m = d * p'; real s = 0.5;
              real t = 0;
              {{ int k = 1; array[{SIZE}] int h = g; {stan} t += k + sum(h); }}
            }}
            model {{ target += sum(sin(a)) + sum(sin(b)) + sum(sin(m)) + sin(s) + sin(t); }}"""
        self.python = "\n".join(python)
        self.data = {"g": [self.random.randint(1, SIZE) for _ in range(SIZE)]}
        self.data["d"] = [self.random.uniform(-1, 1) for _ in range(SIZE)]

    def expected(self, p):
        def first_above(values, least):
            return next((value * at for at, value in enumerate(values, 1) if value > least), least)

        g, d, p = ([0, *values] for values in (self.data["g"], self.data["d"], p))
        names = {"g": g, "h": list(g), "d": np.array(d), "a": np.array(d), "b": np.array(p), "p": np.array(p)}
        names |= {
            "m": np.outer(d, p),
            "s": 0.5,
            "t": 0.0,
            "k": 1,
            "sin": math.sin,
            "first_above": first_above,
        }
        exec(self.python, names)
        found = {name: names[name][1:] for name in "ab"} | {"m": names["m"][1:, 1:], "s": names["s"]}
        return found | {"t": names["t"] + names["k"] + sum(names["h"])}

    def fresh(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def index(self):
        i = self.random.choice(self.counters or ["2"])
        options = (
            [i] * 5 + [f"max({i} - 1, 1)"] * 3 + [f"g[{i}]", f"{SIZE + 1} - {i}", f"min({i} + 1, {SIZE})"]
        )
        return self.random.choice([*options, "1", f"k % {SIZE} + 1", f"h[{i}]"])

    def element(self):
        return self.random.choice(
            [f"a[{self.index()}]", f"b[{self.index()}]", f"m[{self.index()}, {self.index()}]"]
        )

    def condition(self):
        i, j = self.index(), self.index()
        options = [f"{i} > {j}", f"g[{i}] > 2", f"d[{i}] > 0", f"{self.element()} > 0.1", "k % 2 == 0"]
        left, right = self.random.choices(options, k=2)
        return self.random.choice([(left, left)] * 3 + [(f"{left} && {right}", f"{left} and {right}")])

    def real(self, depth=2):
        kind, i, j = self.random.randrange(9 if depth else 3), self.index(), self.index()
        if kind < 3:
            text = self.random.choice([self.element()] * 4 + [f"p[{i}]", f"d[{i}]", "s", *self.locals])
            return text, text
        if kind == 3:
            name = self.random.choice("abp")
            return f"sum({name}[{i}:{j}])", f"sum({name}[{i}:{j} + 1])"
        (left, first), (right, second) = self.real(depth - 1), self.real(depth - 1)
        if kind == 4:
            stan, python = self.condition()
            return f"({stan} ? {left} : {right})", f"({first} if {python} else {second})"
        if kind == 5 and self.random.random() < 0.3:
            return f"first_above(b[1:{i}], {left} + 0.01)", f"first_above(b[1:{i} + 1], {first} + 0.01)"
        sign = self.random.choice("+-*")
        return f"sin({left} {sign} {right})", f"sin({first} {sign} {second})"

    def assignment(self):
        kind, i, j = self.random.randrange(12), self.index(), self.index()
        stan, python = self.real()
        sign = self.random.choice(["=", "=", "+=", "-="])
        if kind == 0:
            text = self.random.choice(["k += 1", f"k = (k + g[{i}]) % 7", f"h[{i}] = g[{j}]"])
            return f"{text};", [text]
        if kind == 1:
            return f"a[{i}:{j}] = sin(b[{i}:{j}] + {stan});", [
                f"a[{i}:{j} + 1] = [sin(one + {python}) for one in b[{i}:{j} + 1]]"
            ]
        if kind == 2:
            return f"m[{i}] {sign} b';", [f"m[{i}] {sign} b"]
        if kind == 3:
            where = f"b[{i}] > 0.1"
            return f"a[{where} ? {i} : {j}] {sign} {stan};", [f"a[{i} if {where} else {j}] {sign} {python}"]
        target = self.random.choice([self.element()] * 3 + ["s", "t", *self.locals])
        return f"{target} {sign} {stan};", [f"{target} {sign} {python}"]

    def statement(self, depth, in_loop):
        kind = self.random.randrange(12) if depth else 11
        if kind < 4 or (depth == 3 and kind < 9):
            return self.loop(depth)
        if kind < 6:
            stan, python = self.condition()
            (yes, first), (no, second) = (self.block(depth - 1, in_loop) for _ in range(2))
            lines = [f"if {python}:", *_indented(first), "else:", *_indented(second)]
            return f"if ({stan}) {{ {yes} }} else {{ {no} }}", lines
        if kind == 6 and in_loop:
            (stan, python), jump = self.condition(), self.random.choice(["break", "continue"])
            return f"if ({stan}) {jump};", [f"if {python}: {jump}"]
        return self.assignment()

    def loop(self, depth):
        name, low, high = self.fresh("i"), self.random.choice([1, 1, 2]), SIZE
        if self.counters and self.random.random() < 0.5:
            high = self.random.choice([self.counters[-1], f"g[{self.counters[-1]}]"])
        is_while = self.random.random() < 0.15
        self.counters.append(name)
        stan, python = self.block(depth - 1, in_loop=not is_while)
        self.counters.pop()
        lines = [f"for {name} in range({low}, {high} + 1):", *_indented(python)]
        if is_while:
            return f"{{ int {name} = {low}; while ({name} <= {high}) {{ {stan} {name} += 1; }} }}", lines
        return f"for ({name} in {low}:{high}) {{ {stan} }}", lines

    def block(self, depth, in_loop):
        parts, known = [], len(self.locals)
        if self.random.random() < 0.3:
            name, (stan, python) = self.fresh("x"), self.real()
            parts.append((f"real {name} = {stan};", [f"{name} = {python}"]))
            self.locals.append(name)
        parts += [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 2))]
        del self.locals[known:]
        return " ".join(stan for stan, _ in parts), [line for _, lines in parts for line in lines]


def _indented(lines):
    return ["    " + line for line in lines]
