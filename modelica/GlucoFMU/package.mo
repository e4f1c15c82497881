within;
package GlucoFMU "Glucose-insulin physiology for co-simulation; for research, not for treatment"
  import GlucoFMU.Units.minute;
  annotation (Documentation(info="<html>
<p>Model time is in seconds, as FMI tools assume. Rates are per minute, as the literature has
them, so every balance reads <code>minute*der(x) = ...</code>.</p>
<p>Each patient starts in a closed-form steady state. None has an algebraic loop or a state event,
and a part whose input rests stays at exactly zero, so a code generator can drop it.</p>
</html>"));
end GlucoFMU;
