within GlucoFMU.Patients.BaseClasses;
partial model TreatedPatient "A patient with the parts that all the built-in ones share"
  extends Interfaces.PartialPatient;
  extends Interfaces.OptionalInputs;
  parameter Real age(min=1, max=100) = 40 "Age in years; it sets maximal oxygen uptake"
    annotation (Dialog(tab="Exercise and lows"));
  parameter Units.Ratio activeMuscle(min=0, max=1) = 0.5 "Share of muscle that works in exercise"
    annotation (Dialog(tab="Exercise and lows"));
  parameter Units.GlucoseRatePerKg counterRegulation(min=0, max=10) = 0
    "Glucose that the liver releases in a low of 50 mg/dL; 0 as published"
    annotation (Dialog(tab="Exercise and lows"));
  parameter Units.Ratio gastricBrake(min=0, max=3) = 0
    "How much longer a meal stays in the stomach for each 100 mg/dL above 200; 0 as published"
    annotation (Dialog(tab="Meals"));
  parameter Units.Duration fastCarbTime(min=1, max=120) = 18
    "Time to the peak appearance of fast carbohydrate"
    annotation (Dialog(tab="Meals"));
  parameter Units.Ratio insulinSpeed(min=0.1, max=10) = 1
    "Factor on the absorption of rapid-acting insulin; 1 is aspart or lispro"
    annotation (Dialog(tab="Insulin"));
  parameter Units.Ratio insulinResponse(min=0.05, max=3) = 1
    "Lasting factor on insulin action, counted in the steady state; 0.6 is 40 % resistance"
    annotation (Dialog(tab="Insulin"));
  parameter Units.Ratio startInsulin(min=0, max=1) = 1
    "Share of the steady state's insulin that is in the body at the start"
    annotation (Dialog(tab="Initialization"));
  parameter Units.InsulinAmount startLongActingDose(min=0, max=300) = 0
    "Daily long-acting dose taken until the start, in place of a pump; the next is due"
    annotation (Dialog(tab="Initialization"));
  parameter Units.Ratio longActingPrecipitating(min=0, max=1) = 0.86
    "Share of a long-acting dose that precipitates (glargine U100, Schiavon 2020, unverified)"
    annotation (Dialog(tab="Insulin"));
  parameter Units.RateConstant longActingDissolution(min=1e-5, max=0.05) = 0.0013
    "Dissolution of that precipitate (glargine U100, Schiavon 2020, unverified)"
    annotation (Dialog(tab="Insulin"));
  parameter Units.RateConstant longActingAbsorption(min=1e-5, max=0.05) = 0.0018
    "Absorption of dissolved long-acting insulin (glargine U100, Schiavon 2020, unverified)"
    annotation (Dialog(tab="Insulin"));
  parameter Units.Ratio longActingPotency(min=0.1, max=2) = 1
    "What a unit of long-acting insulin is worth, in units of the rapid-acting kind"
    annotation (Dialog(tab="Insulin"));
  parameter Real longActingDays(unit="d", min=0.25, max=14) = 1
    "Time between the doses that startLongActingDose stands for"
    annotation (Dialog(tab="Initialization"));
  parameter Units.GlucoseRatePerKg glucagonEmax(min=0, max=30) = 3.04
    "Most glucose that given glucagon releases (McGill simulator)"
    annotation (Dialog(tab="Exercise and lows"));
  parameter Real glucagonSensitivity(unit="mL/pg", min=1e-4, max=0.01) = 0.0012
    "Sensitivity of the liver to given glucagon (McGill simulator)"
    annotation (Dialog(tab="Exercise and lows"));

  Units.CarbAmount carbsOnBoard "Carbohydrate eaten that has not left the gut";
  Units.CarbRate carbAppearance "Carbohydrate that enters the blood";
  Units.InsulinAmount insulinOnBoard "Rapid-acting insulin that is still under the skin";
  Units.InsulinRate insulinAppearance "Rapid-acting insulin that enters the blood";
  Units.Insulin plasmaInsulin "Insulin in plasma";

  Units.Ratio gutSpeed = mealSpeed/(1 + 0.01*gastricBrake*max(plasmaGlucose - 200, 0))
    "Factor on the emptying of the stomach";
  Parts.LongActingDepot longActingDepot(
    final precipitating=longActingPrecipitating,
    final k1=longActingDissolution,
    final k2=longActingAbsorption,
    final dailyDose=longActingPotency*startLongActingDose,
    final interval=longActingDays*Units.day,
    injection=longActingPotency*longActing) "Long-acting insulin under the skin";
  Parts.GlucagonDose glucagonDose(
    final weight=weight, final Emax=glucagonEmax, final TG=glucagonSensitivity, delivery=glucagon)
    "Glucagon that is given";
  Parts.TwoPools fastGut(poolUnit="g", size=10, final k1=1/fastCarbTime, final startFlow=0,
    inflow=fastCarbs) "Fast carbohydrate, in g";
  Parts.FatAndProtein lateGlucose(fat=fat, protein=protein) "What they will yield, in g";
  Parts.CounterRegulation counter(final strength=counterRegulation, glucose=plasmaGlucose)
    "The liver's answer to a low";
  Parts.Exercise effort(
    final age=age, final activeMuscle=activeMuscle, final restingInsulin=restingInsulin,
    intensity=exercise, anaerobic=anaerobic, glucose=plasmaGlucose, insulin=plasmaInsulin)
    "Exercise";
  Units.GlucoseRatePerKg extraProduction =
    glucagonDose.release + counter.release + effort.production + 1000/weight*lateGlucose.outflow
    "What these parts make the liver release, on top of the model's own production";
protected
  parameter Units.Insulin restingInsulin "Plasma insulin in the steady state; a patient binds it";
  final parameter Units.InsulinRate startPumpRate =
    if startLongActingDose > 0 then 0 else startInsulin*basalRate/Units.hour
    "Delivery with which the rapid-acting depot starts in balance";
initial equation
  assert(counterRegulation <= 0 or fastingGlucose >= counter.onset,
    "No steady state: counter-regulation acts below 70 mg/dL. Raise fastingGlucose.");
  annotation (Documentation(info="<html>
<p>Adds long-acting insulin, glucagon, fast carbohydrate, fat and protein, exercise and
counter-regulation to <a href=\"modelica://GlucoFMU.Interfaces.PartialPatient\">PartialPatient</a>.
Each stays at exactly zero until its input or parameter is used.</p>
<p>A patient that extends this must:</p>
<ul>
<li>add <code>extraProduction</code> to its glucose balance, and take <code>effort.uptake</code>
from it;</li>
<li>absorb <code>fastGut.outflow</code> and <code>longActingDepot.outflow</code>;</li>
<li>apply <code>gutSpeed</code>, <code>sensitivity</code> and <code>liverOutput</code>;</li>
<li>define <code>carbsOnBoard</code>, <code>carbAppearance</code>, <code>insulinOnBoard</code>,
<code>insulinAppearance</code> and <code>plasmaInsulin</code>, and bind
<code>restingInsulin</code>.</li>
</ul>
</html>"));
end TreatedPatient;
