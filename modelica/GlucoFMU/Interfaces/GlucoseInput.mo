within GlucoFMU.Interfaces;
connector GlucoseInput = input Units.Glucose "Takes a glucose concentration, in mg/dL"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={190,30,45}, fillColor={190,30,45}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={190,30,45}, fillColor={190,30,45}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={190,30,45})}),
    Documentation(info="<html>
<p>Connect it to a <a href=\"modelica://GlucoFMU.Interfaces.GlucoseOutput\">GlucoseOutput</a>, or to
a plain real output whose value is in this unit.</p>
</html>"));
