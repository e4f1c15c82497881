within GlucoFMU.Patients.BaseClasses;
partial model HeartRatePatient "A treated patient on whom exercise acts through heart rate"
  extends TreatedPatient;
  input Units.Ratio exercise(start=0) "Aerobic exercise, as a fraction of maximal oxygen uptake";
  parameter Real age(min=1, max=100) = 40 "Age in years; it sets the heart-rate reserve";
  Parts.HeartRateExercise effort(final age=age, intensity=exercise);
end HeartRatePatient;
