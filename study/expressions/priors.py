"""A prior from its text."""

import ast
from collections.abc import Mapping
from typing import Any

from study.distributions.continuous import CONTINUOUS
from study.distributions.univariate import Univariate
from study.errors import StudyError
from study.expressions.bind import Scope, bind
from study.expressions.nodes import Constant
from study.expressions.parse import called, parse


def parse_prior(text: str, parameters: Mapping[str, Any]) -> Univariate:
    expression = parse(text)
    node = bind(expression, Scope(parameters, may_draw=True))
    name = called(expression.tree) if isinstance(expression.tree, ast.Call) else ""
    values = [float(child.value) for child in node.children[1:] if isinstance(child, Constant) and not child.shape]
    if name not in CONTINUOUS or len(values) < len(node.children) - 1:
        message = "a prior is one continuous distribution with fixed arguments, such as normal(0, 1)."
        raise expression.fault(f"{message} Choose from {', '.join(CONTINUOUS)}.")
    keys = CONTINUOUS[name].domains
    try:
        return Univariate(name, dict(zip(keys, values, strict=False)), *values[len(keys) :])
    except StudyError as error:
        raise expression.fault(str(error)) from None
