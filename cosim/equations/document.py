"""The file that holds one model's variables and sorted equations."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from cosim.errors import ToolchainError


def reader_sources() -> list[bytes]:
    """Return this package's code, for cache keys: another release may read equations otherwise."""
    return [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]


class Variable(BaseModel, frozen=True):
    role: Literal["state", "input", "parameter", "other"]
    settable: bool = False
    type: Literal["Real", "Integer", "Boolean"] = "Real"  # Only of ports and what is settable.
    is_output: bool = False
    start: float | None = None
    nominal: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""
    description: str = ""


class Event(BaseModel, frozen=True):
    """One assignment in a `when` clause. It takes place as any of its triggers turns true."""

    triggers: tuple[str, ...]
    target: str
    value: str


class Algorithm(BaseModel, frozen=True):
    """Statements, and the variables that they assign."""

    outputs: tuple[str, ...]
    text: str
    at_start: bool = False


class Loop(BaseModel, frozen=True):
    """Equations that hold together: the `unknowns` must make each of the `residuals` 0."""

    unknowns: tuple[str, ...]
    residuals: tuple[str, ...]
    inner: tuple[str, ...] = ()  # Variables whose own equations use the unknowns.
    at_start: bool = False


class EquationsFile(BaseModel, frozen=True):
    """Each section maps a variable to an expression in the compiler's own notation."""

    class_name: str
    source_digest: str = ""
    unsupported: str | None = None  # Why the lockstep engine cannot run this model.
    variables: dict[str, Variable]
    parameters: dict[str, str] = {}
    initial: dict[str, str] = {}
    regular: dict[str, str] = {}
    events: tuple[Event, ...] = ()
    initial_checks: dict[str, str] = {}  # The condition of each `assert`, and its message.
    checks: dict[str, str] = {}
    algorithms: tuple[Algorithm, ...] = ()
    loops: tuple[Loop, ...] = ()
    functions: dict[str, str] = {}  # The flattened text of each.
    input_starts: dict[str, str] = {}  # Those that are not plain numbers.
    may_jump_in_no_event: bool = False  # GlucoFMU's own classes do not, by enough to matter.

    @property
    def uses_time(self) -> bool:
        texts = [*self.regular.values(), *(event.value for event in self.events)]
        texts += [algorithm.text for algorithm in self.algorithms if not algorithm.at_start]
        texts += [text for loop in self.loops if not loop.at_start for text in loop.residuals]
        return any(re.search(r"(?<![\w.])(time\b(?!\.)|sample\()", text) for text in texts)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise ToolchainError(
                f"{path} is missing or damaged. Install glucofmu again, or in a checkout run "
                "`python -m cosim.toolchain.refresh`."
            ) from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_defaults=True).encode() + b"\n"

    def write(self, path: Path) -> None:
        path.write_bytes(self.to_bytes())
