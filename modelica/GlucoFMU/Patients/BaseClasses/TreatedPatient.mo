within GlucoFMU.Patients.BaseClasses;
partial model TreatedPatient "A patient with long-acting insulin, glucagon and varying sensitivity"
  extends Interfaces.PartialPatient;
  input Units.InsulinRate longActing(start=0) "Long-acting insulin, injected under the skin";
  input Units.GlucagonRate glucagon(start=0) "Glucagon, delivered under the skin";
  input Units.Ratio sensitivity(start=1) "Factor on insulin action; it moves the basal point";

  parameter Units.Ratio insulinResponse(min=0.05, max=3) = 1
    "Lasting factor on insulin action, counted in the steady state; 0.6 is 40 % resistance";
  parameter Units.Ratio startInsulin(min=0, max=1) = 1
    "Share of the steady state's insulin that is in the body at the start";
  parameter Units.InsulinAmount startLongActingDose(min=0, max=300) = 0
    "Daily long-acting dose taken until the start, in place of a pump; the next is due";
  parameter Units.Ratio longActingPrecipitating(min=0, max=1) = 0.86
    "Share of a long-acting dose that precipitates (glargine U100, Schiavon 2020, unverified)";
  parameter Units.RateConstant longActingDissolution(min=1e-4, max=0.05) = 0.0013
    "Dissolution of that precipitate (glargine U100, Schiavon 2020, unverified)";
  parameter Units.RateConstant longActingAbsorption(min=1e-4, max=0.05) = 0.0018
    "Absorption of dissolved long-acting insulin (glargine U100, Schiavon 2020, unverified)";
  constant Units.GlucoseRatePerKg glucagonEmax = 3.04 "Most glucose that given glucagon releases";

  Units.CarbAmount carbsOnBoard "Carbohydrate eaten that has not left the gut";
  Units.CarbRate carbAppearance "Carbohydrate that enters the blood";
  Units.InsulinAmount insulinOnBoard "Rapid-acting insulin that is still under the skin";
  Units.InsulinRate insulinAppearance "Rapid-acting insulin that enters the blood";
  Units.Insulin plasmaInsulin "Insulin in plasma";

  Parts.LongActingDepot longActingDepot(
    final precipitating=longActingPrecipitating,
    final k1=longActingDissolution,
    final k2=longActingAbsorption,
    final dailyDose=startLongActingDose,
    injection=longActing);
  Parts.GlucagonDose glucagonDose(final weight=weight, final Emax=glucagonEmax, delivery=glucagon);
protected
  final parameter Units.InsulinRate startPumpRate =
    if startLongActingDose > 0 then 0 else startInsulin*basalRate/Units.hour
    "Delivery with which the rapid-acting depot starts in balance";
end TreatedPatient;
