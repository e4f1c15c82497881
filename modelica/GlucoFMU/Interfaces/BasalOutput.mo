within GlucoFMU.Interfaces;
connector BasalOutput = output Units.BasalRate "Gives a basal rate, in U/h"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={110,60,170}, fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{-100,50},{0,0},{-100,-50}},
        lineColor={110,60,170}, fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={110,60,170})}),
    Documentation(info="<html>
<p>Connect it to any number of <a href=\"modelica://GlucoFMU.Interfaces.BasalInput\">BasalInput</a>
connectors or plain real inputs.</p>
</html>"));
