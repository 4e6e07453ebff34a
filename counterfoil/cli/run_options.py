"""Offers the options that `counterfoil.worker.options` declares as a command's flags."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import typer

from counterfoil.worker.options import Flag

Command = TypeVar("Command", bound=Callable[..., None])


def _typed_as(kind: Any) -> Any:
    """What takes text among other things, such as an amount, is read as text."""
    if get_origin(kind) is dict:
        return list[str] | None
    if get_origin(kind) is not list and str in get_args(kind):
        return str | None
    return kind if kind is bool else kind | None


def _flags(declared: type, inherited: Sequence[str]) -> Iterator[inspect.Parameter]:
    for name, hint in get_type_hints(declared, include_extras=True).items():
        kind, field, *marks = get_args(hint)
        for flag in (each for each in marks if isinstance(each, Flag)):
            text = field.description
            if get_origin(kind) in (list, dict):
                text += " May be repeated."
            elif field.default:
                text += f" Default: {'as in the parent' if name in inherited else field.default}."
            bounds = {
                bound: getattr(each, bound)
                for each in field.metadata
                for bound in ("ge", "le")
                if hasattr(each, bound)
            }
            option = typer.Option(
                flag.name, metavar=flag.metavar, help=text, min=bounds.get("ge"), max=bounds.get("le")
            )
            yield inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[_typed_as(kind), option],
            )


def with_options(declared: type, inherited: Sequence[str] = ()) -> Callable[[Command], Command]:
    """The command's `**options` gets them, with None for each that was not given."""

    def add_flags(command: Command) -> Command:
        first, *others, _options = inspect.signature(command).parameters.values()
        own = [each for each in others if each.kind is not inspect.Parameter.KEYWORD_ONLY]
        last = [each for each in others if each.kind is inspect.Parameter.KEYWORD_ONLY]
        parameters = [first, *own, *_flags(declared, inherited), *last]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add_flags
