within GlucoFMU.Patients;
model UvaPadova "Type 1 diabetes after the UVA/Padova model of 2008; the defaults are adult#001"
  extends BaseClasses.ExcretingPatient(
    weight=102.32,
    fastingGlucose=138.56,
    final restingInsulin=1000*I0/Units.pmolPerUnit,
    final basalRate=Units.hour*clearance*Vi*I0/pmolPerKg);

  parameter Units.Glucose Gb(min=70, max=250) = 138.56 "Glucose at the basal point (simglucose)";
  parameter Units.MolarInsulin Ib(min=10, max=600) = 100.25
    "Insulin at the basal point (simglucose)";
  parameter Units.GlucoseRatePerKg EGPb(min=1, max=10) = 2.2758
    "Production at the basal point (simglucose)";
  parameter Units.RateConstant kmax(min=0.002, max=0.5) = 0.046122
    "Fastest gastric emptying (simglucose)";
  parameter Units.RateConstant kmin(min=0.0005, max=0.2) = 0.0037927
    "Slowest gastric emptying (simglucose)";
  parameter Units.RateConstant kabs(min=0.002, max=10) = 0.08906
    "Intestinal absorption (simglucose)";
  parameter Units.Ratio b(min=0.3, max=0.999) = 0.70391
    "Share of a meal left when emptying slows (simglucose)";
  parameter Units.Ratio d(min=0.01, max=0.6) = 0.21057
    "Share left when emptying recovers (simglucose)";
  parameter Units.Ratio f(min=0.1, max=1) = 0.9 "Share of a meal that reaches plasma (simglucose)";
  parameter Real Vg(unit="dL/kg", min=0.8, max=4) = 1.9152 "Volume of glucose (simglucose)";
  parameter Real Vi(unit="L/kg", min=0.01, max=0.2) = 0.054906 "Volume of insulin (simglucose)";
  parameter Units.RateConstant k1(min=0.005, max=1) = 0.058138
    "Glucose from plasma to tissue (simglucose)";
  parameter Units.RateConstant k2(min=0.005, max=2) = 0.087114
    "Glucose from tissue to plasma (simglucose)";
  parameter Units.RateConstant kp2(min=0, max=0.2) = 0.00469
    "Effect of glucose on production (simglucose)";
  parameter Real kp3(unit="mg.L/(kg.min.pmol)", min=0.0002, max=0.2) = 0.01208
    "Effect of insulin on production (simglucose)";
  parameter Real Vmx(unit="mg.L/(kg.min.pmol)", min=0.001, max=1) = 0.031319
    "Effect of insulin on uptake (simglucose)";
  parameter Units.GlucosePerKg Km0(min=50, max=800) = 253.52
    "Tissue glucose at half of full uptake (simglucose)";
  parameter Units.GlucoseRatePerKg Fsnc(min=0.1, max=5) = 1
    "Uptake by brain and red cells (simglucose)";
  parameter Units.RateConstant ke1(min=0, max=0.02) = 0.0005
    "Renal excretion above the threshold (simglucose)";
  parameter Units.GlucosePerKg ke2(min=150, max=800) = 339 "Renal threshold (simglucose)";
  parameter Units.RateConstant p2u(min=0.002, max=0.5) = 0.027802
    "Onset of insulin's effect on uptake (simglucose)";
  parameter Units.RateConstant ki(min=0.0005, max=0.5) = 0.0046374
    "Onset of insulin's effect on production (simglucose)";
  parameter Units.RateConstant m1(min=0.01, max=5) = 0.15446
    "Insulin from liver to plasma (simglucose)";
  parameter Units.RateConstant m2(min=0.01, max=5) = 0.225027424083
    "Insulin from plasma to liver (simglucose)";
  parameter Units.RateConstant m30(min=0.01, max=5) = 0.23169
    "Insulin breakdown in the liver (simglucose)";
  parameter Units.RateConstant m4(min=0.005, max=5) = 0.090010969633
    "Insulin breakdown elsewhere (simglucose)";
  parameter Units.RateConstant kd(min=0.002, max=0.2) = 0.0152
    "Dissociation of insulin to monomers (simglucose)";
  parameter Units.RateConstant ka1(min=0, max=0.1) = 0.0019
    "Absorption of non-monomeric insulin (simglucose)";
  parameter Units.RateConstant ka2(min=0.001, max=0.2) = 0.0078
    "Absorption of monomeric insulin (simglucose)";
  parameter Units.RateConstant ksc(min=0.01, max=1) = 0.0766
    "Glucose from plasma to the sensor site (simglucose)";

  parameter Units.Switch basalSensitivity = 0
    "1: the input sensitivity scales basal insulin's effect on uptake too, not only what is above";
  extends BaseClasses.G2p2cOptions;

  // These follow from the basal point, so any choice of the parameters above is in balance.
  final parameter Units.GlucosePerKg Gpb = Gb*Vg "Plasma glucose at the basal point";
  final parameter Units.GlucosePerKg Gtb = (Fsnc - EGPb + k1*Gpb)/k2 "Tissue glucose there";
  final parameter Units.GlucoseRatePerKg Vm0 = (EGPb - Fsnc)*(Km0 + Gtb)/max(Gtb, 1e-9)
    "Uptake capacity at basal insulin";
  final parameter Units.GlucoseRatePerKg kp1 = EGPb + kp2*Gpb + hepatic*Ib
    "Production without glucose or insulin";
  final parameter Units.MolarInsulin I0 = Ib + X0 "Plasma insulin that holds fastingGlucose";

  Parts.NonlinearGut gut(
    final kmax=kmax, final kmin=kmin, final kabs=kabs, final b=b, final d=d,
    final memoryScale=mealMemoryScale, carbs=carbs, speed=gutSpeed) "Stomach and intestine";
  Units.GlucosePerKg Gp(nominal=250) "Glucose in plasma";
  Units.GlucosePerKg Gt(nominal=150) "Glucose in slowly equilibrating tissue";
  Units.GlucosePerKg Gs(nominal=250) "Glucose at the sensor site";
  Units.InsulinAmount S1(nominal=1) "Non-monomeric insulin under the skin";
  Units.InsulinAmount S2(nominal=1) "Monomeric insulin under the skin";
  Units.InsulinPerKg Ip(nominal=5) "Insulin in plasma";
  Units.InsulinPerKg Il(nominal=5) "Insulin in the liver";
  Units.MolarInsulin X(nominal=100) "Insulin acting on uptake, above basal; may be negative";
  Units.MolarInsulin I1(nominal=100) "Insulin on its way to act on production";
  Units.MolarInsulin Id(nominal=100) "Insulin acting on production";
  Units.MolarInsulin I = perVi*Ip "Concentration of insulin in plasma";
  Units.GlucoseRatePerKg Ra "Appearance of glucose from the gut";
  Units.GlucoseRatePerKg EGP "Production by the liver";
  Units.GlucoseRatePerKg Uii "Uptake that needs no insulin";
  Units.GlucoseRatePerKg Uid "Uptake that depends on insulin; negative when insulin is scarce";
  Units.GlucoseRatePerKg E "Renal excretion";
protected
  final parameter Real hepatic = insulinResponse*kp3;
  final parameter Real peripheral = insulinResponse*Vmx;
  final parameter Real perVg = 1/Vg;
  final parameter Real perVi = 1/Vi;
  final parameter Real mgPerKg = 1000/weight "mg/kg in one gram";
  final parameter Real pmolPerKg = Units.pmolPerUnit/weight "pmol/kg in one unit";
  final parameter Units.RateConstant clearance = m4 + m2*m30/(m1 + m30);

  // At fastingGlucose, net production N - hepatic*X equals uptake: a quadratic in X.
  final parameter Units.GlucosePerKg Gp0 = fastingGlucose*Vg;
  final parameter Units.GlucoseRatePerKg EGP0 = EGPb - kp2*(Gp0 - Gpb) "Production at X = 0";
  final parameter Units.GlucoseRatePerKg N = EGP0 - Fsnc - ke1*max(Gp0 - ke2, 0) - fastingLoss;
  final parameter Units.GlucosePerKg T = (k1*Gp0 - N)/k2 "Tissue glucose at X = 0";
  final parameter Real slope = hepatic/k2 "Its rise with X";
  final parameter Real qa = slope*(peripheral + hepatic);
  final parameter Real qb = peripheral*T + hepatic*(Km0 + T) + slope*(Vm0 - N);
  final parameter Real qc = Vm0*T - N*(Km0 + T);
  final parameter Units.MolarInsulin X0 = Parts.largerRoot(qa, qb, qc);
initial equation
  assert(EGPb > Fsnc and Gtb > 0,
    "No basal point: EGPb must be above Fsnc and below Fsnc + k1*Gb*Vg. Change EGPb.");
  assert(I0 >= 0 and EGP0 >= hepatic*X0 and qb*qb >= 4*qa*qc,
    "No steady state: no insulin rate holds this fastingGlucose. Bring it nearer to Gb.");
  Gp = Gp0 + startOffsetGp;
  Gt = max(T + slope*X0 + startOffsetGt, 0);
  Gs = Gp0 + startOffsetGs;
  S1 = startPumpRate/(insulinSpeed*(ka1 + kd));
  S2 = kd*startPumpRate/(insulinSpeed*(ka1 + kd)*ka2);
  Ip = startInsulin*I0*Vi;
  Il = startInsulin*I0*Vi*m2/(m1 + m30);
  X = startInsulin*X0;
  I1 = startInsulin*I0;
  Id = startInsulin*I0;
equation
  carbsOnBoard = gut.content + fastGut.content;
  carbAppearance = f*gut.outflow + fastGut.outflow;
  Ra = mgPerKg*carbAppearance;
  EGP = liverOutput*max(kp1 - kp2*Gp - sensitivity*hepatic*Id, 0) + extraProduction;
  // Constant as published, but it fades below about 1 mg/dL so that glucose stays positive.
  Uii = Fsnc*min(0.5*Gp, 1);
  Uid = (Vm0 + peripheral*(sensitivity*X + basalSensitivity*(sensitivity - 1)*Ib))*Gt/(Km0 + Gt);
  E = ke1*max(Gp - ke2, 0) + renalLoss;
  minute*der(Gp) = EGP + Ra - Uii - effort.uptake - E - k1*Gp + k2*Gt;
  minute*der(Gt) = k1*Gp - k2*Gt - Uid;
  minute*der(Gs) = ksc*(Gp - Gs);
  plasmaGlucose = perVg*Gp;
  interstitialGlucose = perVg*Gs;

  insulinOnBoard = S1 + S2;
  insulinAppearance = insulinSpeed*ka1*S1 + insulinSpeed*ka2*S2;
  plasmaInsulin = 1000*I/Units.pmolPerUnit;
  minute*der(S1) = insulin - insulinSpeed*(ka1 + kd)*S1;
  minute*der(S2) = insulinSpeed*kd*S1 - insulinSpeed*ka2*S2;
  minute*der(Ip) = pmolPerKg*(insulinAppearance + longActingDepot.outflow) + m1*Il - (m2 + m4)*Ip;
  minute*der(Il) = m2*Ip - (m1 + m30)*Il;
  minute*der(X) = p2u*(I - Ib - X);
  minute*der(I1) = ki*(I - I1);
  minute*der(Id) = ki*(I1 - Id);
  annotation (
    experiment(StopTime=86400, Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-94,-86},{94,-54}}, textString="UVA/Padova", textColor={95,95,95})}),
    Documentation(info="<html>
<p>A three-part <a href=\"modelica://GlucoFMU.Parts.NonlinearGut\">gut</a>, glucose in plasma and
tissue, and insulin under the skin, in plasma and in the liver. Insulin lowers production and raises
uptake, each with its own delay. <code>Gb</code>, <code>Ib</code> and <code>EGPb</code> set the
basal point; <code>fastingGlucose</code> holds the same patient at another glucose.</p>
<p>Equations of Dalla Man, Rizza and Cobelli (2007) and Kovatchev et al. (2009). Parameter names and
defaults are those of simglucose's patient table (MIT licence, Jinyu Xie). This is an open
implementation, not the licensed simulator that the FDA accepted.</p>
<p>Without insulin, tissue uptake turns negative, as published. Do not study long pump failures on
this model.</p>
</html>"));
end UvaPadova;
