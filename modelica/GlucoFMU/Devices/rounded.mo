within GlucoFMU.Devices;
function rounded "The nearest multiple of a step, up to a limit; halves go up"
  input Real value "What is asked for";
  input Real step "0 for no rounding";
  input Real limit "The most that is allowed";
  output Real result "What is given";
algorithm
  result := if step > 0
    then step*min(floor(value/step + 0.5 + 1e-9), floor(limit/step + 1e-9))
    else min(value, limit);
  annotation (Documentation(info="<html>
<p>A step of 0 leaves the value as it is, apart from the limit. It makes no events.</p>
</html>"));
end rounded;
