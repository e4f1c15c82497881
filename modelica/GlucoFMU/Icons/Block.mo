within GlucoFMU.Icons;
partial class Block "Icon of a component"
  annotation (
    Icon(graphics={
      Rectangle(extent={{-100,-100},{100,100}}, radius=12, lineColor={95,95,95},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Text(extent={{-150,110},{150,150}}, textString="%name", textColor={0,0,255})}),
    Documentation(info="<html>
<p>A white frame under the component's name. The class draws its own symbol inside.</p>
</html>"));
end Block;
