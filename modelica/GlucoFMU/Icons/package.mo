within GlucoFMU;
package Icons "Pictures that several classes share"
  annotation (
    Icon(graphics={
      Rectangle(extent={{-100,-100},{100,100}}, radius=25, lineColor={95,95,95},
        fillColor={240,240,240}, fillPattern=FillPattern.Solid),
      Ellipse(extent={{-40,-40},{40,40}}, lineColor={95,95,95},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>A class gets one of these pictures by extending it. None holds a variable or an equation.</p>
</html>"));
end Icons;
