"""What the stored formats share."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer
from pydantic_core import from_json

from iommu_testbed.errors import InputError


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Sparse(BaseModel):
    """Writes its `optional` keys only where they are used, so that older releases read the rest."""

    model_config = ConfigDict(defer_build=True)
    optional: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _used(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        unused = {key for key in self.optional if getattr(self, key) == fields[key].default}
        return {key: value for key, value in dump(self).items() if key not in unused}


def refuse_newer(what: object, version: object, latest: int) -> None:
    """Raise if a later release wrote `what`. A version that is no number is left to its reader."""
    if isinstance(version, int) and version > latest:
        raise InputError(
            f"{what} has format version {version}, and this release reads up to {latest}.",
            "Upgrade iommu-testbed.",
        )


def read_stored(path: Path, latest: int) -> dict[str, Any]:
    """A JSON file that has a `format_version`. ValueError if it is not one, or is nested deeply."""
    data = from_json(path.read_bytes())
    if not isinstance(data, dict) or not isinstance(data.get("format_version"), int):
        raise ValueError("it has no format_version")
    refuse_newer(path, data["format_version"], latest)
    return data
