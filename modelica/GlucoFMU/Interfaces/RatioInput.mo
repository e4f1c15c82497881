within GlucoFMU.Interfaces;
connector RatioInput = input Units.Ratio "Takes a share or a factor"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={95,95,95}, fillColor={95,95,95}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={95,95,95}, fillColor={95,95,95}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={95,95,95})}),
    Documentation(info="<html>
<p>Connect it to a plain real output whose value is in this unit.</p>
</html>"));
