within GlucoFMU.Patients;
model SorensenHealthy "Sorensen's whole-body model of a healthy adult, with incretins"
  extends BaseClasses.Sorensen(
    fastingGlucose=89,
    I(final secreted0=rPIR0, secreted=rPIR0*pancreas.release));

  parameter Units.Insulin fastingInsulin(min=1, max=150) = 13 "Plasma insulin at fasting";
  parameter Units.RateConstant alpha(min=0.005, max=3) = 0.048229
    "Onset of beta-cell potentiation (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Units.RateConstant beta(min=0.05, max=4) = 0.93141
    "Onset of beta-cell inhibition (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Units.RateConstant K(min=5e-4, max=0.5) = 0.0079378
    "Refilling of the labile store (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Units.InsulinRate gamma(min=0, max=15) = 0.57493
    "Provision of insulin by potentiation (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Units.RateConstant M1(min=5e-4, max=0.5) = 0.007968
    "Gain of the lasting phase of release (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Units.RateConstant M2(min=0, max=1) = 0.136495
    "Gain of the first phase of release (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Real phi1(unit="L/pmol", min=0, max=0.03) = 0.003
    "Potentiation by incretins (Alvehag 2006; type 2: Al Ahdab 2020)";
  parameter Real phi2(unit="L/(pmol.min)", min=0, max=0.001) = 0.0001
    "Direct release by incretins (Alvehag 2006; type 2: Al Ahdab 2020)";
  final parameter Real rPIR0(unit="mU/min") =
    (I.clearance*fastingInsulin/(1 - I.FP) - basalInsulin)/(1 - I.FL) "Release at fasting";

  Parts.Pancreas pancreas(
    final alpha=alpha, final beta=beta, final K=K, final gamma=gamma, final M1=M1, final M2=M2,
    final phi1=phi1, final phi2=phi2, final fasting=G.GH0,
    glucose=G.heart.c, eaten=1000*toReference*(gut.inflow + fastCarbs)) "The beta cells";
initial equation
  assert(rPIR0 >= 0,
    "No steady state: basalInsulin alone gives more than fastingInsulin. Lower basalInsulin.");
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="Sorensen", textColor={95,95,95})}),
    Documentation(info="<html>
<p><a href=\"modelica://GlucoFMU.Patients.BaseClasses.Sorensen\">Sorensen's body</a> with a
<a href=\"modelica://GlucoFMU.Parts.Pancreas\">Pancreas</a>, as a reference without diabetes. Its
<code>basalRate</code> is 0.</p>
<p>The pancreas has the values of Alvehag and Martin (2006).</p>
</html>"));
end SorensenHealthy;
