within GlucoFMU.Icons;
partial class Example "Icon of a model that can be simulated as it stands"
  annotation (
    Icon(graphics={
      Ellipse(extent={{-90,-90},{90,90}}, lineColor={0,135,90},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Polygon(points={{-30,50},{55,0},{-30,-50}},
        lineColor={0,135,90}, fillColor={0,135,90}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>A green arrow.</p>
</html>"));
end Example;
