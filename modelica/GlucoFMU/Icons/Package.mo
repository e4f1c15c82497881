within GlucoFMU.Icons;
partial class Package "Icon of a package"
  annotation (
    Icon(graphics={
      Rectangle(extent={{-100,-100},{100,100}}, radius=25, lineColor={95,95,95},
        fillColor={240,240,240}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>A grey tile.</p>
</html>"));
end Package;
