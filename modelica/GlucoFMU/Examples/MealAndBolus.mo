within GlucoFMU.Examples;
model MealAndBolus "A meal of 50 g with its bolus, in open loop"
  extends Icons.Example;
  replaceable Patients.UvaPadova patient "Any patient"
    annotation (Placement(transformation(extent={{0,-20},{40,20}})))
    constrainedby Interfaces.PartialPatient;
  Devices.Pulse insulin(level=patient.basalRate/Units.hour, height=5, start=45, duration=1)
    "The basal rate, and 5 U before the meal"
    annotation (Placement(transformation(extent={{-70,20},{-50,40}})));
  Devices.Pulse meal(height=5, start=60, duration=10) "50 g"
    annotation (Placement(transformation(extent={{-70,-40},{-50,-20}})));
  Interfaces.GlucoseOutput glucose "Glucose in plasma"
    annotation (Placement(transformation(extent={{100,-2},{120,18}})));
equation
  connect(insulin.y, patient.insulin)
    annotation (Line(points={{-49,30},{-30,30},{-30,8},{-2,8}}, color={0,90,170}));
  connect(meal.y, patient.carbs)
    annotation (Line(points={{-49,-30},{-30,-30},{-30,-8},{-2,-8}}, color={215,125,0}));
  connect(patient.plasmaGlucose, glucose)
    annotation (Line(points={{42,8},{110,8}}, color={190,30,45}));
  annotation (
    experiment(StopTime=43200, Interval=60, Tolerance=1e-8),
    Documentation(info="<html>
<p>The smallest use of a patient: two wires in, and one out. Glucose is flat until the bolus.
Redeclare <code>patient</code> to compare the models.</p>
</html>"));
end MealAndBolus;
