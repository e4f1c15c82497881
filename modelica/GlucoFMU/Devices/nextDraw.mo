within GlucoFMU.Devices;
function nextDraw "Lehmer's generator, with the multiplier 48271; exact in double precision"
  input Real state "A whole number from 1 to 2^31 - 2";
  output Real next;
algorithm
  next := 48271*state - 2147483647*floor(48271*state/2147483647);
end nextDraw;
