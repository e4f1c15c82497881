within GlucoFMU.Interfaces;
connector InsulinInput = input Units.InsulinRate "Takes insulin, in U/min"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={0,90,170}, fillColor={0,90,170}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={0,90,170}, fillColor={0,90,170}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={0,90,170})}),
    Documentation(info="<html>
<p>Connect it to an <a href=\"modelica://GlucoFMU.Interfaces.InsulinOutput\">InsulinOutput</a>, or
to a plain real output whose value is in this unit.</p>
</html>"));
