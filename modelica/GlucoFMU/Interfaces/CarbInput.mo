within GlucoFMU.Interfaces;
connector CarbInput = input Units.CarbRate "Takes carbohydrate, in g/min"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={215,125,0}, fillColor={215,125,0}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={215,125,0}, fillColor={215,125,0}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={215,125,0})}),
    Documentation(info="<html>
<p>Connect it to a <a href=\"modelica://GlucoFMU.Interfaces.CarbOutput\">CarbOutput</a>, or to a
plain real output whose value is in this unit.</p>
</html>"));
