within GlucoFMU.Patients;
model Mvp "The Medtronic virtual patient, type 1 diabetes; the defaults are Kanderian's subject 1"
  extends BaseClasses.MinimalPatient(
    weight=89,
    tauM=47,
    final perVolume=1/VG,
    final restingInsulin=I0,
    final basalRate=Units.hour*1e-6*CI*I0);

  parameter Real CI(unit="mL/min", min=100, max=8000) = 2010
    "Clearance of insulin (Kanderian 2009)";
  parameter Units.Duration tau1(min=2, max=400) = 49
    "Delay of insulin under the skin (Kanderian 2009)";
  parameter Units.Duration tau2(min=2, max=400) = 47 "Delay of insulin in plasma (Kanderian 2009)";
  parameter Real VG(unit="dL", min=20, max=800) = 253 "Volume of glucose (Kanderian 2009)";
  parameter Units.RateConstant p2(min=0.001, max=0.2) = 0.0106
    "Onset of insulin action (Kanderian 2009)";
  parameter Real EGP(unit="mg/(dL.min)", min=0.1, max=6) = 1.33
    "Production without insulin (Kanderian 2009)";
  parameter Units.RateConstant GEZI(min=0, max=0.05) = 2.2e-3
    "Glucose clearance without insulin (Kanderian 2009)";
  parameter Real SI(unit="L/(mU.min)", min=1e-5, max=1e-2) = 8.11e-4
    "Insulin sensitivity (Kanderian 2009)";

  Parts.TwoPools route(
    poolUnit="U",
    final k1=insulinSpeed/tau1,
    final k2=insulinSpeed/tau2,
    final startFlow=startPumpRate,
    final secondStart=startInsulin*basalRate/Units.hour*tau2/insulinSpeed,
    inflow=insulin,
    bypass=longActingDepot.outflow) "Insulin under the skin, then in plasma, in U";
  Parts.Lag action(
    yUnit="1/min",
    size=0.01,
    final k=p2,
    final yStart=startInsulin*X0,
    u=sensitivity*gain*plasmaInsulin) "Glucose clearance due to insulin, in 1/min";
protected
  final parameter Real gain = insulinResponse*SI;
  final parameter Real perClearance = 1e6/CI "mU/L at a flow of 1 U/min";
  final parameter Units.RateConstant X0 = (EGP - weight*perVolume*fastingLoss)/fastingGlucose - GEZI;
  final parameter Units.Insulin I0 = X0/gain;
initial equation
  assert(X0 >= 0,
    "No steady state: without insulin, glucose settles at EGP/GEZI. Lower fastingGlucose.");
equation
  carbAppearance = gut.outflow + fastGut.outflow;
  insulinOnBoard = route.first;
  insulinAppearance = route.k1*route.first;
  plasmaInsulin = perClearance*route.outflow;
  production = EGP;
  clearance = GEZI + action.y;
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="MVP", textColor={95,95,95})}),
    Documentation(info="<html>
<p>One glucose pool, which insulin clears after three delays: under the skin, in plasma and in its
action. Its few parameters make it the easiest model to fit to data.</p>
<p>Kanderian et al. (2009), with values as KeAWang/differentiable_t1d tabulates them and the
breakfast tauM for every meal. Insulin is held as amounts, not concentrations.</p>
</html>"));
end Mvp;
