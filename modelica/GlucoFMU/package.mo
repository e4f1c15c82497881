within;
package GlucoFMU "Glucose-insulin physiology for co-simulation; for research, not for treatment"
  import GlucoFMU.Units.minute;
  annotation (
    version="0.2.0",
    preferredView="info",
    Icon(graphics={
      Polygon(points={{0,95},{-75,-25},{-45,-88},{45,-88},{75,-25},{0,95}}, smooth=Smooth.Bezier,
        lineColor={190,30,45}, fillColor={190,30,45}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>Virtual patients with diabetes, and the devices around them. Begin with the
<a href=\"modelica://GlucoFMU.UsersGuide\">user's guide</a> or the
<a href=\"modelica://GlucoFMU.Examples\">Examples</a>. No other library is needed.</p>
<p>Model time is in seconds, as FMI tools assume. Rates are per minute, as the literature has them,
so every balance reads <code>minute*der(x) = ...</code>.</p>
<p>Each patient starts in a closed-form steady state. None has an algebraic loop or a state event,
and a part whose input rests stays at exactly zero, so a code generator can drop it.</p>
</html>"));
end GlucoFMU;
