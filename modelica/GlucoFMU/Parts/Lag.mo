within GlucoFMU.Parts;
block Lag "A quantity that follows its target with first-order delay"
  constant Real size = 1 "Typical magnitude of y";
  parameter Units.RateConstant k "Inverse of the time constant";
  parameter Real yStart "Value at the start";
  input Real u "Target";
  output Real y(nominal=size) "Delayed value";
initial equation
  y = yStart;
equation
  minute*der(y) = k*(u - y);
end Lag;
