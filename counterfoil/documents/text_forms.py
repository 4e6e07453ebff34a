"""Fields whose text must match a pattern, with the description that an error gives of it."""

from dataclasses import dataclass

from pydantic import GetCoreSchemaHandler, ValidationError, ValidatorFunctionWrapHandler
from pydantic_core import PydanticCustomError, core_schema


@dataclass(frozen=True)
class TextFormat:
    """For `Annotated[str, ...]`, after any other constraints. `description` follows "this should be"."""

    pattern: str
    description: str

    def __get_pydantic_core_schema__(
        self, source: type, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        schema = {**handler(source), "pattern": self.pattern}
        return core_schema.no_info_wrap_validator_function(self._explain, schema)

    def _explain(self, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError as error:
            if error.errors()[0]["type"] != "string_pattern_mismatch":
                raise
        raise PydanticCustomError("wrong_form", "this should be {words}", {"words": self.description})
