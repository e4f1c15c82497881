"""The devices' settings, and the built-in ones. The sources are in docs/devices.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from cosim.errors import suggest
from cosim.files import paths
from cosim.files.settings import Settings


class FromFmu(Settings):
    """The keys of a part that an FMU, or an SSP package, can play."""

    fmu: Path | None = None
    ports: Path | None = None  # Its port map. Standard names need none.
    parameters: dict[str, float] = {}

    @field_validator("fmu", "ports")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        """The file is opened later, when a controller may have changed the working folder."""
        return path and path.absolute()

    @model_validator(mode="after")
    def _has_its_fmu(self) -> Self:
        if self.fmu is None and (self.ports or self.parameters):
            raise ValueError("'ports' and 'parameters' belong to an FMU. Name it with 'fmu'")
        return self


def _as_table(data: Any) -> Any:
    if isinstance(data, str | Path):
        text = str(data).strip()
        is_file = text.lower().endswith(paths.PACKAGES)
        return {"fmu": Path(text).expanduser()} if is_file else {"name": text}
    return data


class MealSource(FromFmu):
    """Given as the path of an FMU, or as a table."""

    fmu: Path
    announced: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"fmu": data} if isinstance(data, str | Path) else data


class Device(Settings):
    """Given as a built-in name or an FMU's path, or as a table that changes some settings."""

    BUILT_IN: ClassVar[Mapping[str, Mapping[str, Any]]]
    name: str
    description: str = Field("", exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _from_built_in(cls, data: Any) -> Any:
        changes = _as_table(data)
        if not isinstance(changes, Mapping):
            return data
        if fmu := changes.get("fmu"):
            # The other settings act around it, and by default not at all.
            return {**cls.BUILT_IN["ideal"], **changes, "name": Path(str(fmu)).name}
        name = str(changes.get("name", next(iter(cls.BUILT_IN)))).strip().lower()
        if name not in cls.BUILT_IN:
            kind = cls.__name__.lower()
            is_file = name.endswith(paths.PACKAGES)
            remedy = "Give a file as 'fmu'." if is_file else suggest(name, cls.BUILT_IN)
            raise ValueError(f"there is no {kind} '{name}'. {remedy}")
        return {**cls.BUILT_IN[name], **changes, "name": name}


_G6: dict[str, Any] = {
    "gain": (0.942288, 0.00493988, -0.000584875),
    "offset_mg_dl": 6.38260,
    "noise_memory": (1.26041, -0.402223),
    "noise_mg_dl": 3.25164,
}
_DIGITAL = {"range_mg_dl": (40, 400), "resolution_mg_dl": 1, "noise_period_min": 5}


class Sensor(Device, FromFmu):
    """reading = gain(age) × glucose + offset + noise, rounded and limited to the range."""

    BUILT_IN = {
        "dexcom-g6": _G6
        | _DIGITAL
        | {"varies": True, "description": "Vettoretti 2019; a new, random sensor every 10 days"},
        "dexcom-g6-typical": _G6 | _DIGITAL | {"description": "the average sensor of that model"},
        "dexcom-g5": _DIGITAL
        | {
            "description": "Vettoretti 2018, without drift",
            "gain": (1.04, 0, 0),
            "offset_mg_dl": -8.75,
            "noise_memory": (1.27, -0.42),
            "noise_mg_dl": 7.64**0.5,
        },
        "breton-kovatchev": {
            "description": "Breton and Kovatchev 2008, the noise that simglucose uses",
            "noise_period_min": 15,
            "noise_memory": (0.7, 0),
            "noise_mg_dl": 0.7,
            "skewed": True,
            "range_mg_dl": (39, 600),
        },
        "white-noise": {
            "description": "plasma glucose with white noise, as in López-Palau 2025",
            "reads": "plasma",
            "noise_mg_dl": 3.677**0.5,
        },
        "finger-stick": {
            "description": "plasma glucose with an error of 5 %",
            "reads": "plasma",
            "relative_noise": 0.05,
            "resolution_mg_dl": 1,
            "range_mg_dl": (20, 600),
        },
        "ideal": {"description": "interstitial glucose, exactly"},
        "ideal-plasma": {"description": "plasma glucose, exactly", "reads": "plasma"},
    }

    interval_min: Literal[1, 3, 5, 15] = 5
    reads: Literal["interstitial", "plasma"] = "interstitial"
    gain: tuple[float, float, float] = (1, 0, 0)  # A polynomial in the sensor's age in days.
    offset_mg_dl: float = 0
    noise_mg_dl: float = Field(0, ge=0, le=100)  # SD of each new draw.
    noise_memory: tuple[float, float] = (0, 0)  # Weights of the last two values of the noise.
    noise_period_min: int | None = Field(None, ge=1, le=60)  # By default, the interval.
    relative_noise: float = Field(0, ge=0, le=1)
    skewed: bool = False  # Pass the noise through Breton and Kovatchev's Johnson transform.
    varies: bool = False  # Draw each sensor's error model, with the spread of the Dexcom G6.
    life_days: int = Field(10, ge=1, le=365)
    resolution_mg_dl: float = Field(0, ge=0, le=100)
    range_mg_dl: tuple[float, float] = (0, 10_000)

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        first, second = self.noise_memory
        if not -1 < second < 1 - abs(first):
            raise ValueError(
                "this 'noise_memory' makes the noise grow for ever. Use smaller weights"
            )
        if self.range_mg_dl[0] >= self.range_mg_dl[1]:
            raise ValueError("give the lower end of 'range_mg_dl' first")
        return self


def _pump(description: str, *settings: float) -> dict[str, Any]:
    keys = ("basal_step_u_h", "basal_limit_u_h", "bolus_step_u", "bolus_limit_u")
    return {"description": description, **dict(zip(keys, settings, strict=True))}


class Pump(Device, FromFmu):
    """A step of 0 means no rounding."""

    BUILT_IN = {
        "omnipod": _pump("steps of 0.05; up to 30 U/h and 30 U", 0.05, 30, 0.05, 30),
        "t-slim-x2": _pump("steps of 0.001 U/h and 0.01 U; up to 15 and 25", 0.001, 15, 0.01, 25),
        "minimed-670g": _pump("steps of 0.025; up to 35 U/h and 25 U", 0.025, 35, 0.025, 25),
        "cozmo": _pump("steps of 0.05; up to 35 U/h and 75 U", 0.05, 35, 0.05, 75),
        "ideal": _pump("no rounding; up to 1,800 U/h and 300 U", 0, 1800, 0, 300),
    }

    basal_step_u_h: float = Field(ge=0)
    basal_limit_u_h: float = Field(gt=0)
    bolus_step_u: float = Field(ge=0)
    bolus_limit_u: float = Field(ge=0)
    pulse_u: float = Field(0, ge=0, le=1)  # If set, basal insulin comes in whole pulses.
    reservoir_u: float | None = Field(None, gt=0)  # If set, it is never refilled.


def _pen(step_u: float, limit_u: float) -> dict[str, Any]:
    steps = f"steps of {step_u:g} U" if step_u else "no rounding"
    return {"description": f"{steps}; up to {limit_u:g} U", "step_u": step_u, "limit_u": limit_u}


class Pen(Device):
    BUILT_IN = {
        "half-unit": _pen(0.5, 30),
        "whole-unit": _pen(1, 60),
        "long-acting": _pen(1, 80),
        "long-acting-u200": _pen(2, 160),
        "weekly": _pen(10, 700),
        "ideal": _pen(0, 300),
    }

    step_u: float = Field(ge=0)
    limit_u: float = Field(gt=0)
