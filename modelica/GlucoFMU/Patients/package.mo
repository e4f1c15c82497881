within GlucoFMU;
package Patients "Complete patients, each ready for export as an FMU"
  extends Icons.Package;
  annotation (
    Icon(graphics={
      Ellipse(extent={{-22,30},{22,74}}, lineColor={95,95,95},
        fillColor={95,95,95}, fillPattern=FillPattern.Solid),
      Rectangle(extent={{-42,-64},{42,24}}, radius=22, lineColor={95,95,95},
        fillColor={95,95,95}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>All have the ports of
<a href=\"modelica://GlucoFMU.Interfaces.PartialPatient\">PartialPatient</a> and
<a href=\"modelica://GlucoFMU.Interfaces.OptionalInputs\">OptionalInputs</a>, so one can replace
another in a diagram. Each starts in the steady state for its <code>weight</code> and
<code>fastingGlucose</code>, and stays there while <code>insulin</code> is
<code>basalRate/60</code>. Parameters that allow no steady state fail an assertion that says
why.</p>
</html>"));
end Patients;
