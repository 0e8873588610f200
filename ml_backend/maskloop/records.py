"""The small, versioned JSON files that a workspace is made of."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ValidationError

from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically


class Record(BaseModel):
    private: ClassVar[bool] = False  # holds secrets, so only its owner may read the file

    version: Literal[1] = 1

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise MaskloopError(
                f"{path} is damaged or comes from a newer maskloop; restore it or upgrade maskloop."
            ) from None

    @classmethod
    def load_if_sound(cls, path: Path) -> Self | None:
        """For a record that will be made again: a damaged one counts as absent."""
        try:
            return cls.load(path)
        except MaskloopError:
            return None

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode(), private=self.private)
