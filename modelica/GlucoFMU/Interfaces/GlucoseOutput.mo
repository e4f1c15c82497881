within GlucoFMU.Interfaces;
connector GlucoseOutput = output Units.Glucose "Gives a glucose concentration, in mg/dL"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={190,30,45}, fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{-100,50},{0,0},{-100,-50}},
        lineColor={190,30,45}, fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={190,30,45})}),
    Documentation(info="<html>
<p>Connect it to any number of
<a href=\"modelica://GlucoFMU.Interfaces.GlucoseInput\">GlucoseInput</a> connectors or plain real
inputs.</p>
</html>"));
