within GlucoFMU.Patients.BaseClasses;
partial model MinimalPatient "One glucose pool, cleared in proportion to remote insulin action"
  extends ExcretingPatient;
  parameter Units.Duration tauM(min=5, max=400) "Time to peak appearance of a meal";
  parameter Units.Duration tauS(min=1, max=60) = 10 "Delay from plasma to the sensor site";

  Parts.TwoPools gut(poolUnit="g", size=10, final k1=1/tauM, final startFlow=0, inflow=carbs,
    speed=gutSpeed)
    "Carbohydrate, in g";
  Parts.Lag sensorSite(yUnit="mg/dL", size=100, final k=1/tauS, final yStart=fastingGlucose, u=G)
    "Glucose where a sensor sits";
  Units.Glucose G(nominal=100) "Glucose in plasma";
  Real production(unit="mg/(dL.min)") "Glucose production, as published";
  Units.RateConstant clearance "Clearance of glucose at rest";
protected
  parameter Real perVolume(unit="1/dL") "Inverse of the glucose volume";
initial equation
  G = fastingGlucose;
equation
  carbsOnBoard = gut.content + fastGut.content;
  minute*der(G) = liverOutput*production - clearance*G
    + perVolume*(1000*carbAppearance + weight*(extraProduction - effort.uptake - renalLoss));
  plasmaGlucose = G;
  interstitialGlucose = sensorSite.y;
  annotation (Documentation(info="<html>
<p>The gut, the glucose balance and the sensor site of
<a href=\"modelica://GlucoFMU.Patients.Bergman\">Bergman</a> and
<a href=\"modelica://GlucoFMU.Patients.Mvp\">Mvp</a>. A patient defines <code>production</code>,
<code>clearance</code> and <code>carbAppearance</code>, and binds <code>perVolume</code>.</p>
</html>"));
end MinimalPatient;
