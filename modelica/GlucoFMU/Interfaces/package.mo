within GlucoFMU;
package Interfaces "Connectors, and what every patient has"
  extends Icons.Package;
  annotation (Documentation(info="<html>
<p>The connectors are causal signals with a quantity and a unit. Inputs are filled and outputs are
hollow. Insulin is blue, a basal rate violet, food orange, glucose red and glucagon green. See
<a href=\"modelica://GlucoFMU.UsersGuide.Wiring\">Wiring</a>.</p>
</html>"));
end Interfaces;
