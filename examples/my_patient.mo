model MyPatient "The UVA/Padova adult, with a stomach that empties slowly"
  parameter Real gastroparesis(min=0, max=0.8) = 0.5 "Share of gastric emptying that is lost";
  extends GlucoFMU.Patients.UvaPadova(
    weight=80,
    fastingGlucose=120,
    kmax=0.046*(1 - gastroparesis),
    kmin=0.0038*(1 - gastroparesis));
  annotation (experiment(Tolerance=1e-8));
end MyPatient;
