within GlucoFMU.Patients;
model Bergman "The minimal model, with insulin under the skin, for type 1 diabetes"
  extends BaseClasses.MinimalPatient(
    fastingGlucose=172,
    tauM=60,
    final perVolume=1/(Vg*weight),
    final restingInsulin=I0,
    final basalRate=Units.hour*ke*I0/(absorbed*perUnit));

  parameter Units.RateConstant p1(min=1e-4, max=0.1) = 0.0041
    "Glucose effectiveness (Deichmann 2021)";
  parameter Units.RateConstant p2(min=0.001, max=0.2) = 0.0155
    "Decay of insulin action (Deichmann 2021)";
  parameter Real p3(unit="L/(mU.min2)", min=1e-7, max=2e-4) = 6.913e-6
    "Growth of insulin action (Deichmann 2021)";
  parameter Units.Glucose Gb(min=70, max=300) = 172 "Glucose at the basal point (Deichmann 2021)";
  parameter Units.Insulin Ib(min=1, max=100) = 10 "Insulin at the basal point (Deichmann 2021)";
  parameter Units.RateConstant k21(min=0.001, max=0.2) = 0.0085
    "Insulin from the first depot to the second (Deichmann 2021)";
  parameter Units.RateConstant kd(min=0, max=0.2) = 0.0247
    "Breakdown of insulin under the skin (Deichmann 2021)";
  parameter Units.RateConstant ka(min=0.001, max=0.2) = 0.011
    "Absorption of insulin (Deichmann 2021)";
  parameter Units.RateConstant ke(min=0.005, max=0.5) = 0.0357
    "Elimination of plasma insulin (Deichmann 2021)";
  parameter Real Vi(unit="mL/kg", min=20, max=400) = 104 "Volume of insulin (Deichmann 2021)";
  parameter Real Vg(unit="dL/kg", min=0.8, max=4) = 1.6 "Volume of glucose (Deichmann 2021)";
  parameter Units.Ratio AG(min=0.1, max=1) = 0.8
    "Share of a meal that reaches plasma (Deichmann 2021)";
  final parameter Units.Ratio absorbed = ka/(kd + ka) "Share of a dose that reaches plasma";

  Parts.TwoPools depot(poolUnit="U", final k1=insulinSpeed*k21, final k2=insulinSpeed*(kd + ka),
    final startFlow=startPumpRate, inflow=insulin)
    "Insulin under the skin, in U";
  Units.Insulin I(nominal=10) "Insulin in plasma";
  Units.RateConstant X(nominal=0.005)
    "Glucose clearance due to insulin above basal; may be negative";
protected
  final parameter Real gain = insulinResponse*p3;
  final parameter Real perUnit = 1e6/(Vi*weight) "mU/L in plasma from one unit";
  final parameter Units.RateConstant X0 =
    (p1*(Gb - fastingGlucose) - fastingLoss/Vg)/fastingGlucose;
  final parameter Units.Insulin I0 = Ib + p2*X0/gain;
initial equation
  assert(I0 >= 0,
    "No steady state: even without insulin, glucose settles below fastingGlucose. Lower it.");
  I = startInsulin*I0;
  X = startInsulin*X0;
equation
  carbAppearance = AG*gut.outflow + fastGut.outflow;
  insulinOnBoard = depot.content;
  insulinAppearance = absorbed*depot.outflow;
  plasmaInsulin = I;
  // Long-acting insulin loses the same share, so that a unit of either kind is worth the same.
  minute*der(I) = perUnit*(insulinAppearance + absorbed*longActingDepot.outflow) - ke*I;
  minute*der(X) = gain*(sensitivity*I - Ib) - p2*X;
  production = p1*Gb;
  clearance = p1 + X;
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="Bergman", textColor={95,95,95})}),
    Documentation(info="<html>
<p>One glucose pool, which returns to <code>Gb</code> by itself and is cleared by insulin above
<code>Ib</code>. Use it for teaching and for a controller's first design.</p>
<p>Glucose and insulin action after Bergman et al. (1979). Depot, meal and values are the type 1 set
of Deichmann et al. (2021) as LoopInsighT1 gives it, in absolute insulin.</p>
</html>"));
end Bergman;
