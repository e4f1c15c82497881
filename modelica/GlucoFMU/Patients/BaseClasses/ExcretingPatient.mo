within GlucoFMU.Patients.BaseClasses;
partial model ExcretingPatient "A treated patient whose published equations lose too little in urine"
  extends TreatedPatient;
  parameter Real renalClearance(unit="mL/(kg.min)", min=0, max=3) = 0
    "Clearance of the glucose above 180 mg/dL into urine; about 1 in life, and 0 as published";
  Units.GlucoseRatePerKg renalLoss = Parts.urinaryLoss(plasmaGlucose, renalClearance)
    "Glucose lost in urine";
protected
  final parameter Units.GlucoseRatePerKg fastingLoss =
    Parts.urinaryLoss(fastingGlucose, renalClearance);
  annotation (Documentation(info="<html>
<p>Adds <code>renalLoss</code>, which is 0 by default. A patient takes it from its glucose balance,
and counts <code>fastingLoss</code> in its steady state.</p>
</html>"));
end ExcretingPatient;
