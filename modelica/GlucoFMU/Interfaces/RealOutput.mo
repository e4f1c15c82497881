within GlucoFMU.Interfaces;
connector RealOutput = output Real "Gives a number in the unit of the input that it feeds"
  annotation (
    Icon(graphics={
      Polygon(points={{-100,100},{100,0},{-100,-100}},
        lineColor={95,95,95}, fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Diagram(graphics={
      Polygon(points={{-100,50},{0,0},{-100,-50}},
        lineColor={95,95,95}, fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,60},{150,110}}, textString="%name", textColor={95,95,95})}),
    Documentation(info="<html>
<p>It fits every input of this library, as the Standard Library's <code>RealOutput</code> does.</p>
</html>"));
