"""Types for the options that built-in controllers share."""

from typing import Annotated

from pydantic import Field

GlucoseMgDl = Annotated[float, Field(ge=40, le=400)]  # The lower bound catches mmol/L.
Minutes = Annotated[float, Field(ge=1, le=1e6)]
Factor = Annotated[float, Field(ge=0, le=1e3)]
