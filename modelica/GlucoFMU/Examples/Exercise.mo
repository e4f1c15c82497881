within GlucoFMU.Examples;
model Exercise "An hour's run and then juice, through two optional inputs"
  extends Icons.Example;
  Patients.Hovorka patient(nExerciseIn=1, nFastCarbsIn=1) "With two optional wires"
    annotation (Placement(transformation(extent={{0,10},{40,50}})));
  Devices.Constant basal(level=patient.basalRate/Units.hour) "Never lowered"
    annotation (Placement(transformation(extent={{-70,50},{-50,70}})));
  Devices.Constant fasting(level=0) "No meal"
    annotation (Placement(transformation(extent={{-70,12},{-50,32}})));
  Devices.Pulse juice(height=3, start=120, duration=5) "15 g"
    annotation (Placement(transformation(extent={{-70,-26},{-50,-6}})));
  Devices.Pulse run(height=0.5, start=60, duration=60) "At half of maximal oxygen uptake"
    annotation (Placement(transformation(extent={{-70,-64},{-50,-44}})));
  Interfaces.GlucoseOutput glucose "Glucose in plasma"
    annotation (Placement(transformation(extent={{100,28},{120,48}})));
equation
  connect(basal.y, patient.insulin)
    annotation (Line(points={{-49,60},{-30,60},{-30,38},{-2,38}}, color={0,90,170}));
  connect(fasting.y, patient.carbs)
    annotation (Line(points={{-49,22},{-2,22}}, color={215,125,0}));
  connect(juice.y, patient.fastCarbsIn[1])
    annotation (Line(points={{-49,-16},{11,-16},{11,8.4}}, color={215,125,0}));
  connect(run.y, patient.exerciseIn[1])
    annotation (Line(points={{-49,-54},{25.4,-54},{25.4,8.4}}, color={95,95,95}));
  connect(patient.plasmaGlucose, glucose)
    annotation (Line(points={{42,38},{110,38}}, color={190,30,45}));
  annotation (
    experiment(StopTime=21600, Interval=60, Tolerance=1e-8),
    Documentation(info="<html>
<p>Glucose falls during the run, and rises after the juice. The other eight optional inputs have
no wire, and rest.</p>
</html>"));
end Exercise;
