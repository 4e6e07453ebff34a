"""YAML as plain data that keeps its line numbers.

An unquoted scalar stays the text that was typed, and the field that it fills decides what it means.
So `version: 1.10`, `each: 0.10`, `04:` and `no` come through as their authors meant them.
"""

import re

import yaml

from counterfoil.errors import InputError

MAX_DEPTH = 40
# Counted with aliases expanded.
MAX_VALUES = 200_000

_NO_BREAK = "\N{NO-BREAK SPACE}"
_RETYPE_ADVICE = "type it again as a plain one."
# With this after its colon, a field's name is read as the start of a text.
_JOINED_NAME = re.compile(rf"[ -]*[\w.-]+:{_NO_BREAK}")
_STARTS_WITH_PLACEHOLDER = re.compile(rb"[:-] +\{\{")
_QUOTE_PLACEHOLDER = ' A value that begins with a placeholder needs quotes, as in "{{column}} and more".'

Location = tuple[str | int, ...]


class Unquoted(str):
    """A scalar without quotes, which a field of any type may read as a number or a truth value."""

    __slots__ = ()


def checked_text(text: str) -> str:
    """Joins the pairs in which JSON escapes an emoji. Raises ValueError for what no record could hold."""
    try:
        joined = text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise ValueError("an escape stands for half of a character") from None
    if "\0" in joined:
        raise ValueError("an escape stands for a null character")
    return joined


class _Loader(yaml.SafeLoader):
    """YAML allows `{ask: Is it good?, scale: 5}`, but PyYAML ends the text at its question mark."""

    _in_plain_text = False

    def scan_plain(self) -> yaml.ScalarToken:
        self._in_plain_text = True
        token: yaml.ScalarToken = super().scan_plain()
        self._in_plain_text = False
        return token

    def peek(self, index: int = 0) -> str:
        """Only the search for the text's end looks through this. The text itself is read as it is."""
        character: str = super().peek(index)
        return "_" if character == "?" and self._in_plain_text else character


class _YamlReader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = 0
        self.lines: dict[Location, int] = {}

    def _error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self._name}:{node.start_mark.line + 1}: {cause}")

    def _text(self, node: yaml.Node) -> str:
        try:
            return checked_text(str(node.value))
        except ValueError as error:
            raise self._error(node, f"{error}.") from None

    def read(self, node: yaml.Node, at: Location) -> object:
        self._values += 1
        if len(at) > MAX_DEPTH or self._values > MAX_VALUES:
            raise self._error(node, f"a file may nest {MAX_DEPTH} deep and hold {MAX_VALUES:,} values.")
        self.lines.setdefault(at, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at, merges=0)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(child, (*at, index)) for index, child in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        text = self._text(node)
        return text if isinstance(node, yaml.ScalarNode) and node.style else Unquoted(text)

    def _mapping(self, node: yaml.Node, at: Location, merges: int) -> dict[str, object]:
        self._values += 1
        if not isinstance(node, yaml.MappingNode) or merges > MAX_DEPTH or self._values > MAX_VALUES:
            raise self._error(node, "<< takes mappings that do not include themselves.")
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                hint = _QUOTE_PLACEHOLDER if isinstance(key, yaml.MappingNode) else " Is a quote missing?"
                raise self._error(key, f"a field's name must be plain text.{hint}")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._mapping(source, at, merges + 1) | merged
                continue
            if (name := self._text(key)) in own:
                first = self.lines[(*at, name)]
                raise self._error(key, f"duplicate field {name!r}; it is also on line {first}.")
            self.lines[(*at, name)] = key.start_mark.line + 1
            own[name] = self.read(value, (*at, name))
        return merged | own


def no_break_hint(text: str) -> str:
    """For a text that stands where fields should."""
    return f" There is a no-break space after the colon: {_RETYPE_ADVICE}" if _JOINED_NAME.match(text) else ""


def _invisible_cause(data: bytes, line: int) -> str:
    """Causes that an editor does not show. The parser may notice one some lines late."""
    lines = data.splitlines()[:line]
    nearby = b"".join(lines[max(line - 2, 0) :])
    if _NO_BREAK.encode() in nearby:
        return f" There is a no-break space here: {_RETYPE_ADVICE}"
    for number, text in enumerate(lines, 1):
        if _JOINED_NAME.match(text.decode(errors="replace")):
            return f" There is a no-break space on line {number}: {_RETYPE_ADVICE}"
    if _STARTS_WITH_PLACEHOLDER.search(nearby):
        return _QUOTE_PLACEHOLDER
    return " Use spaces, not tabs." if b"\t" in nearby else ""


class _YamlWriter(yaml.SafeDumper):
    """Keeps apart what was quoted and what was not."""

    def unquoted(self, text: Unquoted) -> yaml.ScalarNode:
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))

    def quoted(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"')


_YamlWriter.add_representer(Unquoted, _YamlWriter.unquoted)
_YamlWriter.add_representer(str, _YamlWriter.quoted)


def write_yaml(content: object) -> bytes:
    """What `read_yaml` gave, so that it reads the same again."""
    return yaml.dump(content, Dumper=_YamlWriter, sort_keys=False, allow_unicode=True).encode()


def read_yaml(data: bytes, name: str) -> tuple[object, dict[Location, int]]:
    """The data, and the line of each value in it."""
    try:
        root = yaml.compose(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        started = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(
            f"{name}:{line}: broken YAML: {error.problem}{started}.{_invisible_cause(data, line)}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise InputError(
            f"{name}:{line}: this is not UTF-8 text ({error.reason}). Save it as UTF-8."
        ) from None
    except (ValueError, OverflowError):
        raise InputError(f"{name}:1: a \\U escape stands for no character.") from None
    except RecursionError:
        raise InputError(f"{name}:1: a file may nest {MAX_DEPTH} deep.") from None
    if root is None:
        raise InputError(f"{name}:1: the file is empty.")
    reader = _YamlReader(name)
    return reader.read(root, ()), reader.lines


def read_shipped_yaml(data: bytes, name: str) -> object:
    """The same data, much sooner. Only for our own files: libyaml has no limit on nesting."""
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    root = yaml.compose(data, loader)
    assert root
    return _YamlReader(name).read(root, ())
