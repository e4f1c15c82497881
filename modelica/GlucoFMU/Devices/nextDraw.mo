within GlucoFMU.Devices;
function nextDraw "Lehmer's generator, with the multiplier 48271; exact in double precision"
  input Real state "A whole number from 1 to 2^31 - 2";
  output Real next "The state after it";
algorithm
  next := 48271*state - 2147483647*floor(48271*state/2147483647);
  annotation (Documentation(info="<html>
<p>A state divided by 2^31 - 1 is uniform between 0 and 1. It gives the same noise in every tool,
with no external code.</p>
</html>"));
end nextDraw;
