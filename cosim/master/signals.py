"""What passes between the master and a controller. Each array has one entry per patient."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cosim.arrays import Floats, Integers, PerPatient

BEFORE_ANY_READING_MG_DL = 120.0  # Stands in for the first reading, where NaN cannot be passed on.


class Observation(NamedTuple):
    """What a device knows when it decides. Amounts cover the step that has just ended.

    Each field but the readings is an array with one entry per patient.

    Attributes:
        cgm_mg_dl: The newest sensor reading, in mg/dL; NaN when it was missed.
        announced_carbs_g: Carbohydrate that the patient announced, in g.
        delivered_basal_u: Basal insulin that the pump reports, in U.
        delivered_bolus_u: Bolus insulin that the pump or pen reports, in U.
        delivered_long_acting_u: Long-acting insulin, in U.
        delivered_glucagon_ug: Glucagon, in µg.
        minute: Minutes since this patient's run began.
        minute_of_day: Minutes since midnight.
        readings_mg_dl: The step's readings, oldest first, with the shape (reading, patient).
        announced_exercise: The intensity of a bout, from its announcement to its end; else 0.

    Examples:
        >>> def step(observation: glucofmu.Observation) -> glucofmu.Dose:
        ...     return glucofmu.Dose(bolus_u=observation.announced_carbs_g / 10)
    """

    cgm_mg_dl: PerPatient
    announced_carbs_g: PerPatient
    delivered_basal_u: PerPatient
    delivered_bolus_u: PerPatient
    delivered_long_acting_u: PerPatient
    delivered_glucagon_ug: PerPatient
    minute: Integers
    minute_of_day: Integers
    readings_mg_dl: Floats
    announced_exercise: PerPatient | float = 0.0


class Dose(NamedTuple):
    """A controller's answer. The rate holds for the step; amounts are given in its first minute.

    Each field is one number for all patients, or an array with an entry for each. The device rounds
    and limits it.

    Attributes:
        basal_u_h: The pump's rate, in U/h.
        bolus_u: Rapid insulin, in U.
        long_acting_u: Long-acting insulin, in U.
        glucagon_ug: Glucagon, in µg.

    Examples:
        >>> glucofmu.Dose(basal_u_h=0.8, bolus_u=4.0)
        Dose(basal_u_h=0.8, bolus_u=4.0, long_acting_u=0.0, glucagon_ug=0.0)
    """

    basal_u_h: PerPatient | float = 0.0
    bolus_u: PerPatient | float = 0.0
    long_acting_u: PerPatient | float = 0.0
    glucagon_ug: PerPatient | float = 0.0

    def with_inputs(self, **inputs: PerPatient | float) -> "Dose":
        """Return the dose with other inputs of the model, which hold for the step.

        Args:
            inputs: Each by its name in the model, and in its unit there. `carbs_g` is fast
                carbohydrate, which the patient eats at once.

        Examples:
            >>> glucofmu.Dose(basal_u_h=0.8).with_inputs(drug=0.01).inputs
            {'drug': 0.01}
        """
        if not inputs:
            return self
        dose = DoseWithInputs(*self)
        vars(dose)["inputs"] = {**self.inputs, **inputs}
        return dose

    @property
    def inputs(self) -> Mapping[str, PerPatient | float]:
        """What `with_inputs` has set."""
        return getattr(self, "__dict__", {}).get("inputs", {})


class DoseWithInputs(Dose):
    """A fifth field would break every program that unpacks a dose."""

    def _replace(self, **changes: Any) -> Any:
        return Dose(*self)._replace(**changes).with_inputs(**self.inputs)


# The doses that need an optional input of the model, and that input.
DOSE_PORTS = {"long_acting_u": "longActing", "glucagon_ug": "glucagon"}
