within GlucoFMU.Patients;
model SorensenT1D "Sorensen's whole-body model in type 1 diabetes: no insulin of the body's own"
  extends BaseClasses.Sorensen(
    fastingGlucose=193,
    basalInsulin(min=1) = 22.3,
    I(final secreted0=0, secreted=0));
initial equation
  assert(basalInsulin > 0,
    "No steady state: a type 1 patient needs insulin. Set basalInsulin above 0.");
  annotation (experiment(StopTime=86400, Tolerance=1e-8), Documentation(info="<html>
<p>Fasting glucose is the middle of the range in Lopez-Palau et al. (2025). The basal rate is the
figure usually quoted for this model, unverified.</p></html>"));
end SorensenT1D;
