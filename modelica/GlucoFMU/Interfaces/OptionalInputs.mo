within GlucoFMU.Interfaces;
partial model OptionalInputs "The inputs of the built-in patients that may be left alone"
  input Units.InsulinRate longActing(start=0) = sum(longActingIn)
    "Long-acting insulin, injected under the skin"
    annotation (Dialog(tab="Optional inputs"));
  input Units.GlucagonRate glucagon(start=0) = sum(glucagonIn)
    "Glucagon, delivered under the skin"
    annotation (Dialog(tab="Optional inputs"));
  input Units.CarbRate fastCarbs(start=0) = sum(fastCarbsIn)
    "Glucose tablets or juice, which pass the stomach at once"
    annotation (Dialog(tab="Optional inputs"));
  input Units.FoodRate fat(start=0) = sum(fatIn)
    "Fat being eaten"
    annotation (Dialog(tab="Optional inputs"));
  input Units.FoodRate protein(start=0) = sum(proteinIn)
    "Protein being eaten"
    annotation (Dialog(tab="Optional inputs"));
  input Units.Ratio mealSpeed(start=1) = product(mealSpeedIn)
    "Factor on how fast carbs leave the stomach"
    annotation (Dialog(tab="Optional inputs"));
  input Units.Ratio exercise(start=0) = sum(exerciseIn)
    "Exercise, as a fraction of maximal oxygen uptake"
    annotation (Dialog(tab="Optional inputs"));
  input Units.Ratio anaerobic(start=0) = sum(anaerobicIn)
    "The part of exercise that is spent in sprints or lifts"
    annotation (Dialog(tab="Optional inputs"));
  input Units.Ratio sensitivity(start=1) = product(sensitivityIn)
    "Factor on insulin action; it moves the basal point"
    annotation (Dialog(tab="Optional inputs"));
  input Units.Ratio liverOutput(start=1) = product(liverOutputIn)
    "Factor on the liver's glucose production"
    annotation (Dialog(tab="Optional inputs"));

  parameter Integer nLongActingIn(min=0) = 0 "Number of wires to longActingIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.InsulinInput longActingIn[nLongActingIn] "Sources of longActing"
    annotation (Placement(transformation(origin={-81,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nGlucagonIn(min=0) = 0 "Number of wires to glucagonIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.GlucagonInput glucagonIn[nGlucagonIn] "Sources of glucagon"
    annotation (Placement(transformation(origin={-63,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nFastCarbsIn(min=0) = 0 "Number of wires to fastCarbsIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.CarbInput fastCarbsIn[nFastCarbsIn] "Sources of fastCarbs"
    annotation (Placement(transformation(origin={-45,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nFatIn(min=0) = 0 "Number of wires to fatIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.FoodInput fatIn[nFatIn] "Sources of fat"
    annotation (Placement(transformation(origin={-27,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nProteinIn(min=0) = 0 "Number of wires to proteinIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.FoodInput proteinIn[nProteinIn] "Sources of protein"
    annotation (Placement(transformation(origin={-9,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nMealSpeedIn(min=0) = 0 "Number of wires to mealSpeedIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.RatioInput mealSpeedIn[nMealSpeedIn] "Sources of mealSpeed"
    annotation (Placement(transformation(origin={9,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nExerciseIn(min=0) = 0 "Number of wires to exerciseIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.RatioInput exerciseIn[nExerciseIn] "Sources of exercise"
    annotation (Placement(transformation(origin={27,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nAnaerobicIn(min=0) = 0 "Number of wires to anaerobicIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.RatioInput anaerobicIn[nAnaerobicIn] "Sources of anaerobic"
    annotation (Placement(transformation(origin={45,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nSensitivityIn(min=0) = 0 "Number of wires to sensitivityIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.RatioInput sensitivityIn[nSensitivityIn] "Sources of sensitivity"
    annotation (Placement(transformation(origin={63,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  parameter Integer nLiverOutputIn(min=0) = 0 "Number of wires to liverOutputIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.RatioInput liverOutputIn[nLiverOutputIn] "Sources of liverOutput"
    annotation (Placement(transformation(origin={81,-108}, extent={{-8,-8},{8,8}}, rotation=90)));
  annotation (Documentation(info="<html>
<p>Each input is the sum of the wires to its connector, or their product if it is a factor. With no
wire it is therefore 0 or 1, and the patient is as published.
<a href=\"modelica://GlucoFMU.UsersGuide.Wiring\">Wiring</a> shows the ways to drive one.</p>
<p>Where the patient is the top-level model, OpenModelica keeps these variables as inputs of its
FMU, and starts them at those values.</p>
</html>"));
end OptionalInputs;
