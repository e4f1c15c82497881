within GlucoFMU.Interfaces;
connector CarbOutput = output Units.CarbRate "Gives carbohydrate, in g/min"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={215,125,0}, fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{-100,50},{0,0},{-100,-50}},
        lineColor={215,125,0}, fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={215,125,0})}),
    Documentation(info="<html>
<p>Connect it to any number of <a href=\"modelica://GlucoFMU.Interfaces.CarbInput\">CarbInput</a>
connectors or plain real inputs.</p>
</html>"));
