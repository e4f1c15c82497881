within GlucoFMU.Patients.BaseClasses;
partial model Sorensen
  "Sorensen's whole-body model with glucagon and a gut, lacking only beta cells"
  extends TreatedPatient(
    final restingInsulin=(1 - I.FP)*I.IH0,
    final basalRate=Units.hour*basalInsulin/(1000*toReference));

  parameter Real basalInsulin(unit="mU/min", min=0, max=150) = 0
    "Insulin given at fasting, for 70 kg of body weight";
  parameter Units.Duration Tsc(min=5, max=240) = 55
    "Time to peak absorption of insulin (Hovorka 2004)";
  parameter Units.Duration TGE(min=5, max=400) = 73
    "Time constant of gastric emptying (Alvehag 2006)";
  parameter Units.Duration TA(min=2, max=200) = 22 "Time constant of absorption (Alvehag 2006)";
  parameter Units.Ratio resistantCurves(min=0, max=1) = 0
    "0: normal responses of liver and periphery; 1: the type 2 responses of Al Ahdab 2020";
  parameter Units.Switch directInsulin = 0 "1: insulin enters a vein, with no depot under the skin";
  parameter Units.Switch directCarbs = 0 "1: carbohydrate enters a vein, as in a tolerance test";
  parameter Units.Switch directSensor = 0 "1: the sensor reads plasma, not the interstitial space";

  Parts.TwoPools gut(poolUnit="g", size=10, final k1=1/TGE, final k2=1/TA, final startFlow=0,
    inflow=(1 - directCarbs)*carbs, speed=gutSpeed) "Carbohydrate, in g";
  Parts.TwoPools depot(poolUnit="U", final k1=insulinSpeed/Tsc,
    final startFlow=(1 - directInsulin)*startPumpRate, inflow=(1 - directInsulin)*insulin)
    "Insulin under the skin, in U";
  Parts.GlucoseCirculation G(
    final fasting=fastingGlucose,
    absorbed=1000*toReference*(gut.outflow + fastGut.outflow),
    infused=1000*toReference*directCarbs*carbs,
    released=referenceWeight*extraProduction,
    working=referenceWeight*effort.uptake,
    production=liverSetPoint*liverOutput*mHGP.y*(mC - f2.y)*glucoseOnProduction.y,
    hepaticUptake=mHGU.y*glucoseOnStorage.y,
    peripheralClearance=insulinOnPeriphery.y) "Glucose in the organs";
  Parts.InsulinCirculation I(
    final infused0=basalInsulin,
    final startShare=startInsulin,
    infused=1000*toReference*(insulinAppearance + longActingDepot.outflow))
    "Insulin in the organs";

  Parts.ResponseCurve insulinOnPeriphery(a=7.03, b=6.52,
    c=blend(0.338, 0.067, resistantCurves), e=blend(5.82, 1.126, resistantCurves),
    u=felt(perIPI0*I.periphery.interstitial, insulinResponse, sensitivity))
    "Insulin's effect on uptake by muscle and fat";
  Parts.ResponseCurve insulinOnProduction(a=1.21, b=-1.14,
    c=blend(1.66, 1.59, resistantCurves), e=blend(0.89, 0.683, resistantCurves), u=liverInsulin)
    "Insulin's effect on production, before its delay";
  Parts.ResponseCurve glucoseOnProduction(a=1.42, b=-1.41,
    final c=0.62, e=blend(0.497, 0.14, resistantCurves), u=liverGlucose)
    "Glucose's effect on production";
  Parts.ResponseCurve insulinOnStorage(a=0, b=2,
    c=blend(0.55, 1.72, resistantCurves), e=blend(0, 0.023, resistantCurves), u=liverInsulin)
    "Insulin's effect on hepatic uptake, before its delay";
  Parts.ResponseCurve glucoseOnStorage(a=5.66, b=5.66,
    c=blend(2.44, 2.03, resistantCurves), e=blend(1.48, 1.59, resistantCurves), u=liverGlucose)
    "Glucose's effect on hepatic uptake";
  Parts.ResponseCurve glucoseOnGlucagon(a=2.93, b=-2.10, final c=4.18, final e=0.62,
    u=perGH0*G.heart.c/liverSetPoint) "Glucose's effect on the release of glucagon";
  Parts.ResponseCurve insulinOnGlucagon(a=1.31, b=-0.61, final c=1.06, final e=0.47,
    u=perIH0*I.heart.c) "Insulin's effect on the release of glucagon";

  Parts.Lag mHGP(yUnit="1", final k=1/25, final yStart=1, u=insulinOnProduction.y)
    "Insulin's effect on production";
  Parts.Lag mHGU(yUnit="1", final k=1/25, final yStart=1, u=insulinOnStorage.y)
    "Insulin's effect on hepatic uptake";
  Parts.Lag C(yUnit="1", final k=0.91/9.93, final yStart=1,
    u=glucoseOnGlucagon.y*insulinOnGlucagon.y)
    "The body's own glucagon, as a multiple of its fasting value";
  Units.Ratio mC = tanh(0.39*C.y)/tanh(0.39) "Its effect on production";
  Parts.Lag f2(yUnit="1", final k=1/65, final yStart=0, u=(mC - 1)/2) "The waning of that effect";
  Units.Ratio liverInsulin = felt(perIL0*I.liver.c, insulinResponse, sensitivity)
    "Insulin as the liver feels it, as a multiple of its fasting value";
  Units.Ratio liverSetPoint = 1
    "Factor on the glucose that the liver and glucagon keep up, and on the production at it";
  Units.Ratio liverGlucose = perGL0*G.liver.c/liverSetPoint "Glucose as the liver feels it";
protected
  function blend "A value between its normal and its resistant form"
    input Real normal "The normal value";
    input Real resistant "The resistant value";
    input Real share "Of the resistant form";
    output Real value "The result";
  algorithm
    value := normal + share*(resistant - normal);
    annotation (Inline=true, Documentation(info=
      "<html>Linear: a share of 0 gives the normal value, and 1 the resistant one.</html>"));
  end blend;

  function felt "Insulin as a tissue feels it"
    input Real multiple "Insulin, as a multiple of its fasting value";
    input Real response "Scales the distance from fasting";
    input Real sensitivity "Scales the whole";
    output Real value "The result";
  algorithm
    value := sensitivity*max(1 + response*(multiple - 1), 0);
    annotation (Inline=true, Documentation(info=
      "<html>It is 1 at fasting if the sensitivity is 1, and never negative.</html>"));
  end felt;

  constant Units.BodyMass referenceWeight = 70 "The adult whom the organs describe";
  final parameter Units.Ratio toReference = referenceWeight/weight
    "Scaling what enters is the same as scaling every volume, flow and rate with weight";
  final parameter Real perGH0 = 1/G.GH0;
  final parameter Real perGL0 = 1/G.GL0;
  final parameter Real perIH0 = 1/max(I.IH0, 1e-9);
  final parameter Real perIL0 = 1/max(I.IL0, 1e-9);
  final parameter Real perIPI0 = 1/max(I.IPI0, 1e-9);
equation
  carbsOnBoard = gut.content + fastGut.content;
  carbAppearance = gut.outflow + fastGut.outflow + directCarbs*carbs;
  insulinOnBoard = depot.content;
  insulinAppearance = depot.outflow + directInsulin*insulin;
  plasmaInsulin = I.periphery.c;
  plasmaGlucose = G.periphery.c;
  interstitialGlucose = directSensor*G.periphery.c + (1 - directSensor)*G.periphery.interstitial;
  annotation (Documentation(info="<html>
<p>Sorensen (1985) as Alvehag and Martin (2006) extend it, with the corrections of Panunzi et al.
(2020). Every response is relative to the patient's own fasting state.</p>
<p>The organs are those of a 70 kg adult; what enters them is scaled by <code>70/weight</code>. A
patient binds the secretion, <code>I.secreted</code>, and its fasting value,
<code>I.secreted0</code>.</p>
</html>"));
end Sorensen;
