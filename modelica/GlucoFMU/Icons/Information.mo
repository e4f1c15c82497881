within GlucoFMU.Icons;
partial class Information "Icon of a page of the guide"
  annotation (
    Icon(graphics={
      Ellipse(extent={{-90,-90},{90,90}}, lineColor={0,90,170},
        fillColor={0,90,170}, fillPattern=FillPattern.Solid),
      Text(extent={{-70,-70},{70,70}}, textString="i", textColor={255,255,255})}),
    Documentation(info="<html>
<p>A letter i.</p>
</html>"));
end Information;
