within GlucoFMU.Parts;
block ResponseCurve "The curve a + b*tanh(c*(u - e)), scaled to pass through (1, 1)"
  constant Real a "Height at the midpoint";
  constant Real b "Half the range; negative for inhibition";
  parameter Real c "Steepness";
  parameter Real e "Midpoint";
  input Units.Ratio u "Stimulus, as a multiple of its fasting value";
  output Units.Ratio y = scale*(a + b*tanh(c*(u - e))) "Response, as such a multiple";
protected
  final parameter Real scale = 1/(a + b*tanh(c*(1 - e)));
end ResponseCurve;
