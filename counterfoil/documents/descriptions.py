"""The docstrings under a model's fields, read from its source only when a schema is asked for.

Pydantic's `use_attribute_docstrings` reads them on import, and parses a whole file for each class.
"""

import ast
import functools
import inspect
import itertools
import sys


@functools.cache
def _classes_of(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def field_descriptions(models: list[type]) -> dict[str, str]:
    """By the field's name. Where two of the models declare a field, the earlier one stands."""
    found: dict[str, str] = {}
    for model in reversed(models):
        found = {name: text for name, text in found.items() if name not in inspect.get_annotations(model)}
        for pair in itertools.pairwise(_classes_of(model.__module__)[model.__name__].body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found
