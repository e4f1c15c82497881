within GlucoFMU.Patients.BaseClasses;
partial model MinimalPatient "One glucose pool, cleared in proportion to remote insulin action"
  extends HeartRatePatient;
  parameter Units.Duration tauM(min=5, max=400) "Time to peak appearance of a meal";
  parameter Units.Duration tauS(min=1, max=60) = 10 "Delay from plasma to the sensor site";

  Parts.TwoPools gut(size=10, final k1=1/tauM, final startFlow=0, inflow=carbs)
    "Carbohydrate, in g";
  Parts.Lag sensorSite(size=100, final k=1/tauS, final yStart=fastingGlucose, u=G);
  Units.Glucose G(nominal=100) "Glucose in plasma";
  Real production(unit="mg/(dL.min)") "Glucose production, before given glucagon";
  Units.RateConstant clearance "Clearance of glucose at rest";
  Units.RateConstant wholeAction "The part of it that all insulin, basal included, brings about";
protected
  constant Real alpha = 2.59e-4 "Gain in insulin action per extra heartbeat (Deichmann 2021)";
  constant Real beta = 3.39e-4 "Clearance per beat/min above rest (Deichmann 2021)";
  parameter Real perVolume(unit="1/dL") "Inverse of the glucose volume";
initial equation
  G = fastingGlucose;
equation
  carbsOnBoard = gut.content;
  minute*der(G) = production + perVolume*(1000*carbAppearance + weight*glucagonDose.release)
    - (clearance + alpha*effort.load*wholeAction + beta*effort.Y)*G;
  plasmaGlucose = G;
  interstitialGlucose = sensorSite.y;
end MinimalPatient;
