model Threshold "Glucose rises by 1 mg/dL a minute until it reaches 107.5, and then stays"
  input Real insulin(unit="U/min", start=0);
  input Real carbs(unit="g/min", start=0);
  output Real plasmaGlucose(unit="mg/dL");
  Real G(start=100, fixed=true);
equation
  60*der(G) = if G < 107.5 then 1 + carbs - insulin else 0;
  plasmaGlucose = G;
end Threshold;
