"""`schema`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from counterfoil.cli.options import HomeOption, JsonOption, ServerOption

_Name = Literal["counterfoil", "evaluation", "suite", "case", "judge", "rubric", "truth", "profile"]


def schema(
    name: Annotated[_Name | None, typer.Argument(help="Print this one. Default: write all.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path("schemas"),
    as_json: JsonOption = False,
    home: HomeOption = None,
    server: ServerOption = None,
) -> None:
    """Write JSON Schemas of the YAML files, for an editor to complete them."""
    import json

    from counterfoil.cli import output
    from counterfoil.formats.schemas import FILE_FORMATS, schema_of

    if name:
        output.print_json(schema_of(name))
        return
    out.mkdir(parents=True, exist_ok=True)
    for each in FILE_FORMATS:
        (out / f"{each}.schema.json").write_text(json.dumps(schema_of(each), indent=2) + "\n")
    if not as_json:
        output.say(
            f"Wrote {len(FILE_FORMATS)} schemas to {out}. For the YAML language server, as in VS Code, set:"
        )
    output.print_json(
        {"yaml.schemas": {f"{out / each}.schema.json": form.pattern for each, form in FILE_FORMATS.items()}}
    )
