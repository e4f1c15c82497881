within GlucoFMU.Parts;
block Lag "A quantity that follows its target with first-order delay"
  extends Icons.Block;
  constant Real size = 1 "Typical magnitude of y";
  constant String yUnit = "" "Unit of y";
  parameter Units.RateConstant k "Inverse of the time constant";
  parameter Real yStart "Value at the start";
  input Real u "Target";
  output Real y(unit=yUnit, nominal=size) "Delayed value";
initial equation
  y = yStart;
equation
  minute*der(y) = k*(u - y);
  annotation (
    Icon(graphics={
      Line(points={{-70,-60},{-45,35},{0,58},{70,60}},
        color={95,95,95}, thickness=0.5, smooth=Smooth.Bezier)}),
    Documentation(info="<html>
<p><code>minute*der(y) = k*(u - y)</code>, from <code>yStart</code>.</p>
</html>"));
end Lag;
