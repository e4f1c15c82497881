"""Everything that a study can name. This is `glucofmu list`."""

import inspect

from cosim.choices import choices
from cosim.cohorts.catalog import cohort_names
from cosim.models.catalog import BUILT_IN, load_model
from pycontrol.plugins.registry import installed_controllers


def catalog(model: str = "uva-padova") -> dict[str, dict[str, str]]:
    """Return, for each kind, its names and a line on each. The cohorts are those of `model`."""
    return {
        "models": {name: about.description for name, about in BUILT_IN.items()},
        "cohorts": cohort_names(load_model(model)),
        **choices(),
        "controllers": {name: _describe_controller(name) for name in installed_controllers()},
    }


def _describe_controller(name: str) -> str:
    try:
        loaded = installed_controllers()[name].load()
    except Exception as error:  # One broken plug-in must not hide the rest.
        return f"cannot be loaded: {error}"
    return (inspect.getdoc(loaded) or "").partition("\n")[0].rstrip(".")
