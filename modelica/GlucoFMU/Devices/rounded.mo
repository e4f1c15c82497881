within GlucoFMU.Devices;
function rounded "The nearest multiple of a step, up to a limit; halves go up"
  input Real value;
  input Real step "0 for no rounding";
  input Real limit;
  output Real result;
algorithm
  result := if step > 0
    then step*min(floor(value/step + 0.5 + 1e-9), floor(limit/step + 1e-9))
    else min(value, limit);
end rounded;
