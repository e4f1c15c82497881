within GlucoFMU.Interfaces;
connector InsulinOutput = output Units.InsulinRate "Gives insulin, in U/min"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={0,90,170}, fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{-100,50},{0,0},{-100,-50}},
        lineColor={0,90,170}, fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={0,90,170})}),
    Documentation(info="<html>
<p>Connect it to any number of
<a href=\"modelica://GlucoFMU.Interfaces.InsulinInput\">InsulinInput</a> connectors or plain real
inputs.</p>
</html>"));
