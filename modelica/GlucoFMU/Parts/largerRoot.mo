within GlucoFMU.Parts;
function largerRoot "Larger root of a*x^2 + b*x + c for a > 0, or the vertex if there is none"
  input Real a;
  input Real b;
  input Real c;
  output Real x;
algorithm
  x := (sqrt(max(b*b - 4*a*c, 0)) - b)/(2*a);
  annotation (Inline=true);
end largerRoot;
