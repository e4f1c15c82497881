within GlucoFMU.UsersGuide;
class Extending "Changing a patient, or writing a new one"
  extends Icons.Information;
  annotation (Documentation(info="<html>
<p>To change values or add equations, extend a patient:</p>
<pre>model SlowStomach \"Gastric emptying is halved\"
  extends GlucoFMU.Patients.UvaPadova(kmax=0.023, kmin=0.0019);
end SlowStomach;</pre>
<p>For new physiology, extend
<a href=\"modelica://GlucoFMU.Interfaces.PartialPatient\">PartialPatient</a> and build on
<a href=\"modelica://GlucoFMU.Parts\">Parts</a>. Extend
<a href=\"modelica://GlucoFMU.Patients.BaseClasses.TreatedPatient\">TreatedPatient</a> instead to
get exercise, glucagon and the other optional inputs too.</p>
<p>Such a model can be wired like any patient. <code>glucofmu run --model SlowStomach.mo</code>
tries controllers on it, and <code>glucofmu build SlowStomach.mo</code> makes its FMU.</p>
</html>"));
end Extending;
