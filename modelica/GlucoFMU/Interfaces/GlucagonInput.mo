within GlucoFMU.Interfaces;
connector GlucagonInput = input Units.GlucagonRate "Takes glucagon, in ug/min"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={0,135,90}, fillColor={0,135,90}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={0,135,90}, fillColor={0,135,90}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={0,135,90})}),
    Documentation(info="<html>
<p>Connect it to a plain real output whose value is in this unit.</p>
</html>"));
