within GlucoFMU.Patients;
model SorensenT1D "Sorensen's whole-body model in type 1 diabetes: no insulin of the body's own"
  extends BaseClasses.Sorensen(
    fastingGlucose=193,
    basalInsulin(min=1) = 22.3,
    I(final secreted0=0, secreted=0));
initial equation
  assert(basalInsulin > 0,
    "No steady state: a type 1 patient needs insulin. Set basalInsulin above 0.");
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="Sorensen T1D", textColor={95,95,95})}),
    Documentation(info="<html>
<p><a href=\"modelica://GlucoFMU.Patients.BaseClasses.Sorensen\">Sorensen's body</a> with no
secretion. Its own glucagon still answers a fall in glucose.</p>
<p>Fasting glucose is the middle of the range in Lopez-Palau et al. (2025). The basal rate is the
figure usually quoted for this model, unverified.</p>
</html>"));
end SorensenT1D;
