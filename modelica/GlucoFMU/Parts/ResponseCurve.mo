within GlucoFMU.Parts;
block ResponseCurve "The curve a + b*tanh(c*(u - e)), scaled to pass through (1, 1)"
  extends Icons.Block;
  constant Real a = 1 "Height at the midpoint";
  constant Real b = 1 "Half the range; negative for inhibition";
  parameter Real c "Steepness";
  parameter Real e "Midpoint";
  input Units.Ratio u "Stimulus, as a multiple of its fasting value";
  output Units.Ratio y = scale*(a + b*tanh(c*(u - e))) "Response, as such a multiple";
protected
  final parameter Real scale = 1/(a + b*tanh(c*(1 - e)));
  annotation (
    Icon(graphics={
      Line(points={{-70,-55},{-15,-55},{15,55},{70,55}},
        color={95,95,95}, thickness=0.5, smooth=Smooth.Bezier)}),
    Documentation(info="<html>
<p>The form of Sorensen's metabolic multipliers. The scaling makes fasting an exact steady state,
whatever the rounding of the published constants.</p>
</html>"));
end ResponseCurve;
