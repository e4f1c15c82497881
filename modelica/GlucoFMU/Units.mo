within GlucoFMU;
package Units "Unit types and conversion factors"
  extends Icons.Package;
  constant Real minute(unit="s/min") = 60 "Model time in one minute";
  constant Real hour(unit="min/h") = 60 "Minutes in an hour";
  constant Real day(unit="min") = 1440 "Minutes in a day";
  constant Real pmolPerUnit(unit="pmol/U") = 6000 "Insulin in one unit";
  constant Real glucoseMolarMass(unit="mg/mmol") = 180.16 "Molar mass of glucose";

  // No type has a bound: an FMU would warn each time round-off took an empty pool below zero.
  type Ratio = Real(final unit="1") "A share or a factor"
    annotation (Documentation(info="<html>0.5 is a half, never 50.</html>"));
  type Switch = Real(final unit="1", min=0, max=1) "An option: 0 is off and 1 is on"
    annotation (Documentation(info=
      "<html>It is Real, so that it can change without a new translation.</html>"));
  type Duration = Real(final quantity="Time", final unit="min") "Time, in minutes"
    annotation (Documentation(info=
      "<html>Multiply by <code>minute</code> to get model time.</html>"));
  type RateConstant = Real(final quantity="RateConstant", final unit="1/min") "A first-order rate"
    annotation (Documentation(info="<html>The inverse of a time constant in minutes.</html>"));
  type BodyMass = Real(final quantity="Mass", final unit="kg") "Body weight"
    annotation (Documentation(info=
      "<html>Volumes and flows that are given per kg scale with it.</html>"));

  type CarbAmount = Real(final quantity="Mass", final unit="g") "Carbohydrate"
    annotation (Documentation(info="<html>One gram yields up to 1000 mg of glucose.</html>"));
  type CarbRate = Real(final quantity="MassFlowRate", final unit="g/min")
    "Carbohydrate being eaten"
    annotation (Documentation(info="<html>A meal of 50 g may be 5 g/min for ten minutes.</html>"));
  type FoodRate = Real(final quantity="MassFlowRate", final unit="g/min")
    "Fat or protein being eaten"
    annotation (Documentation(info="<html>In grams of the nutrient, not of the food.</html>"));
  type Glucose = Real(final quantity="GlucoseConcentration", final unit="mg/dL")
    "Concentration of glucose"
    annotation (Documentation(info="<html>18.016 mg/dL is 1 mmol/L.</html>"));
  type GlucoseRate = Real(final quantity="MassFlowRate", final unit="mg/min") "Flow of glucose"
    annotation (Documentation(info="<html>For a whole body or an organ.</html>"));
  type GlucosePerKg = Real(final quantity="SpecificGlucoseMass", final unit="mg/kg")
    "Glucose in a pool, for each kg of body weight"
    annotation (Documentation(info="<html>Divide by a volume in dL/kg to get mg/dL.</html>"));
  type GlucoseRatePerKg = Real(final quantity="SpecificGlucoseRate", final unit="mg/(kg.min)")
    "Flow of glucose, for each kg of body weight"
    annotation (Documentation(info="<html>A fasting adult makes about 2.</html>"));

  type InsulinAmount = Real(final quantity="InsulinAmount", final unit="U") "Insulin, in units"
    annotation (Documentation(info="<html>One unit is 6000 pmol.</html>"));
  type InsulinRate = Real(final quantity="InsulinRate", final unit="U/min") "Flow of insulin"
    annotation (Documentation(info="<html>A bolus of 3 U may be 3 U/min for one minute.</html>"));
  type BasalRate = Real(final quantity="BasalRate", final unit="U/h") "A pump's basal rate"
    annotation (Documentation(info=
      "<html>Its own quantity keeps it apart from <code>InsulinRate</code>.</html>"));
  type Insulin = Real(final quantity="InsulinConcentration", final unit="mU/L")
    "Concentration of insulin"
    annotation (Documentation(info="<html>1 mU/L is 6 pmol/L.</html>"));
  type MolarInsulin = Real(final quantity="InsulinConcentration", final unit="pmol/L")
    "Molar concentration of insulin"
    annotation (Documentation(info="<html>6 pmol/L is 1 mU/L.</html>"));
  type InsulinPerKg = Real(final quantity="SpecificInsulinAmount", final unit="pmol/kg")
    "Insulin in a pool, for each kg of body weight"
    annotation (Documentation(info="<html>Divide by a volume in L/kg to get pmol/L.</html>"));

  type GlucagonRate = Real(final quantity="GlucagonRate", final unit="ug/min") "Flow of glucagon"
    annotation (Documentation(info=
      "<html>A dose of 1 mg may be 1000 ug/min for one minute.</html>"));
  annotation (Documentation(info="<html>
<p>The units are those of the clinic and the literature, not SI. A tool that does not know
<code>U</code>, the international unit of insulin, may say so when it checks units. The results are
not affected.</p>
</html>"));
end Units;
