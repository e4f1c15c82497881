within GlucoFMU.Patients;
model Hovorka "The Cambridge model of type 1 diabetes; the defaults are the set of Wilinska 2010"
  extends BaseClasses.TreatedPatient(
    glucagonEmax=3.044704,
    final restingInsulin=I0,
    final basalRate=Units.hour*ke*I0/perUnit);

  parameter Real EGP0(unit="mmol/(kg.min)", min=0.003, max=0.06) = 0.0169
    "Production without insulin (Wilinska 2010)";
  parameter Real F01(unit="mmol/(kg.min)", min=0.002, max=0.03) = 0.0111
    "Uptake that needs no insulin (Wilinska 2010)";
  parameter Units.RateConstant k12(min=0.005, max=0.5) = 0.060
    "Glucose from tissue to plasma (Wilinska 2010)";
  parameter Units.RateConstant ka1(min=2e-4, max=0.1) = 0.0034
    "Onset of insulin's effect on transport (Wilinska 2010)";
  parameter Units.RateConstant ka2(min=0.003, max=0.6) = 0.056
    "Onset of insulin's effect on disposal (Wilinska 2010)";
  parameter Units.RateConstant ka3(min=0.002, max=0.3) = 0.024
    "Onset of insulin's effect on production (Wilinska 2010)";
  parameter Real ST(unit="L/(mU.min)", min=1e-4, max=0.05) = 18.41e-4
    "Insulin sensitivity of transport (Wilinska 2010)";
  parameter Real SD(unit="L/(mU.min)", min=2e-5, max=0.01) = 5.05e-4
    "Insulin sensitivity of disposal (Wilinska 2010)";
  parameter Real SE(unit="L/mU", min=1e-3, max=0.3) = 190e-4
    "Insulin sensitivity of production (Wilinska 2010)";
  parameter Units.RateConstant ke(min=0.02, max=1) = 0.14
    "Elimination of plasma insulin (Wilinska 2010)";
  parameter Real VG(unit="L/kg", min=0.08, max=0.4) = 0.16 "Volume of glucose (Wilinska 2010)";
  parameter Real VI(unit="L/kg", min=0.03, max=0.4) = 0.12 "Volume of insulin (Wilinska 2010)";
  parameter Units.Duration tI(min=5, max=240) = 55.55555555555556
    "Time to peak absorption of insulin (Wilinska 2010)";
  parameter Units.Duration tG(min=5, max=240) = 40
    "Time to peak appearance of a meal (Wilinska 2010)";
  parameter Units.Ratio AG(min=0.1, max=1) = 0.8
    "Share of a meal that reaches plasma (Wilinska 2010)";
  parameter Units.RateConstant Rc(min=0, max=0.05) = 0.01
    "Renal clearance above 9 mmol/L (Wilinska 2010)";
  parameter Units.Duration tauS(min=1, max=60) = 10.7 "Delay from plasma to the sensor site";
  parameter Units.Switch saturatingUptake = 1
    "1: F01 saturates smoothly (Wilinska 2010); 0: it is constant above 4.5 mmol/L (Hovorka 2004)";

  Parts.TwoPools gut(poolUnit="g", size=10, final k1=1/tG, final startFlow=0, inflow=carbs,
    speed=gutSpeed) "Carbohydrate, in g";
  Parts.TwoPools depot(poolUnit="U", final k1=insulinSpeed/tI, final startFlow=startPumpRate,
    inflow=insulin) "Insulin under the skin, in U";
  Parts.Lag x1(yUnit="1/min", size=0.02, final k=ka1, final yStart=startInsulin*ST*J0, u=ST*J)
    "Insulin's effect on transport, in 1/min";
  Parts.Lag x2(yUnit="1/min", size=0.005, final k=ka2, final yStart=startInsulin*SD*J0, u=SD*J)
    "Insulin's effect on disposal, in 1/min";
  Parts.Lag x3(yUnit="1", size=0.2, final k=ka3, final yStart=startInsulin*SE*J0, u=SE*J)
    "Share of production that insulin suppresses";
  Parts.Lag sensorSite(yUnit="mg/dL", size=100, final k=1/tauS, final yStart=fastingGlucose,
    u=plasmaGlucose)
    "Glucose where a sensor sits";
  Real Q1(unit="mmol/kg", nominal=1) "Glucose in plasma";
  Real Q2(unit="mmol/kg", nominal=0.5) "Glucose in tissue";
  Units.Insulin I(nominal=10) "Insulin in plasma";
  Units.Insulin J = sensitivity*insulinResponse*I "Insulin as the tissues feel it";
  Real G(unit="mmol/L") = perVG*Q1 "Concentration of glucose in plasma";
protected
  function loss "Uptake that needs no insulin, plus renal excretion, in mmol/(kg.min)"
    input Real G "Plasma glucose, in mmol/L";
    input Real saturating "Greatest uptake of the saturating kind";
    input Real capped "Greatest uptake of the kind that is constant above 4.5 mmol/L";
    input Real renal "Excretion per mmol/L above the threshold";
    output Real rate "The loss";
  algorithm
    rate := saturating*G/(G + 1) + capped*min(G/4.5, 1) + renal*max(G - 9, 0);
    annotation (Inline=true, Documentation(info=
      "<html>The steady state and the running balance share it.</html>"));
  end loss;

  constant Real mgPerDl = Units.glucoseMolarMass/10 "mg/dL in one mmol/L";
  final parameter Real perVG = 1/VG;
  final parameter Real perUnit = 1000/(VI*weight) "mU/L in plasma from one unit";
  final parameter Real perGram = 1000/(Units.glucoseMolarMass*weight) "mmol/kg in one gram";
  final parameter Real saturating = saturatingUptake*F01/0.85;
  final parameter Real capped = (1 - saturatingUptake)*F01;
  final parameter Real renal = Rc*VG;

  // At fastingGlucose, net production N - EGP0*SE*J equals disposal: a quadratic in J.
  final parameter Real Q10 = VG*fastingGlucose/mgPerDl;
  final parameter Real N = EGP0 - loss(fastingGlucose/mgPerDl, saturating, capped, renal);
  final parameter Units.Insulin J0 =
    Parts.largerRoot(SD*(ST*Q10 + EGP0*SE), EGP0*SE*k12 - N*SD, -N*k12);
  final parameter Units.Insulin I0 = J0/insulinResponse;
initial equation
  assert(N >= 0,
    "No steady state: losses at fastingGlucose exceed all production. Lower it or raise EGP0.");
  Q1 = Q10;
  Q2 = ST*J0*Q10/(k12 + SD*J0);
  I = startInsulin*I0;
equation
  carbsOnBoard = gut.content + fastGut.content;
  carbAppearance = AG*gut.outflow + fastGut.outflow;
  insulinOnBoard = depot.content;
  insulinAppearance = depot.outflow;
  plasmaInsulin = I;
  minute*der(I) = perUnit*(insulinAppearance + longActingDepot.outflow) - ke*I;
  minute*der(Q1) = liverOutput*EGP0*max(1 - x3.y, 0)
    + (extraProduction - effort.uptake)/Units.glucoseMolarMass
    + perGram*carbAppearance - loss(G, saturating, capped, renal) - x1.y*Q1 + k12*Q2;
  minute*der(Q2) = x1.y*Q1 - (k12 + x2.y)*Q2;
  plasmaGlucose = mgPerDl*G;
  interstitialGlucose = sensorSite.y;
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="Hovorka", textColor={95,95,95})}),
    Documentation(info="<html>
<p>Glucose in plasma and tissue, with renal loss above 9 mmol/L. Insulin has three delayed effects:
on transport, disposal and production. Meals and insulin each pass two equal pools.</p>
<p>Hovorka et al. (2004), with the values of Wilinska et al. (2010) as the McGill artificial
pancreas simulator gives them. Production is kept from turning negative.</p>
</html>"));
end Hovorka;
