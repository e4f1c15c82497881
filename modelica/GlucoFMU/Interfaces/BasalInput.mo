within GlucoFMU.Interfaces;
connector BasalInput = input Units.BasalRate "Takes a basal rate, in U/h"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={110,60,170}, fillColor={110,60,170}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{0,50},{100,0},{0,-50}},
        lineColor={110,60,170}, fillColor={110,60,170}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={110,60,170})}),
    Documentation(info="<html>
<p>Connect it to a <a href=\"modelica://GlucoFMU.Interfaces.BasalOutput\">BasalOutput</a>, or to a
plain real output whose value is in this unit.</p>
</html>"));
