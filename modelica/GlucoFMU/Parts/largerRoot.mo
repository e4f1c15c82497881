within GlucoFMU.Parts;
function largerRoot "Larger root of a*x^2 + b*x + c for a > 0, or the vertex if there is none"
  input Real a "Coefficient of x^2";
  input Real b "Coefficient of x";
  input Real c "Constant term";
  output Real x "The root";
algorithm
  x := (sqrt(max(b*b - 4*a*c, 0)) - b)/(2*a);
  annotation (
    Inline=true,
    Documentation(info="<html>
<p>The steady states of <a href=\"modelica://GlucoFMU.Patients.Hovorka\">Hovorka</a> and
<a href=\"modelica://GlucoFMU.Patients.UvaPadova\">UvaPadova</a> are such roots. The caller asserts
that there is one.</p>
</html>"));
end largerRoot;
