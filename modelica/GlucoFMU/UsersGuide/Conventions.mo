within GlucoFMU.UsersGuide;
class Conventions "Time, units, the start and the solver"
  extends Icons.Information;
  annotation (Documentation(info="<html>
<ul>
<li>Model time is in seconds, so a day is 86400. Rates and durations are in minutes, and a balance
reads <code>minute*der(x) = ...</code>.</li>
<li>Glucose is in mg/dL, insulin in U and food in g. <a href=\"modelica://GlucoFMU.Units\">Units</a>
has the types and the factors.</li>
<li>A dose is a rate that lasts a while: 3 U is 3 U/min for 60 s.</li>
<li>A patient starts in the steady state for its <code>weight</code> and
<code>fastingGlucose</code>. The calculated parameter <code>basalRate</code>, in U/h, holds that
state.</li>
<li>Parameters keep the symbols of their papers. A description ends with the source of the
default.</li>
<li>An option is a Real parameter, not a Boolean, so that one FMU serves a whole cohort.</li>
<li>Any variable-step solver will do. The examples use a tolerance of 1e-8. A source of your own
must make an event at each dose, or the solver may stride over it.</li>
</ul>
</html>"));
end Conventions;
