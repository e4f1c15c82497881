within GlucoFMU.Examples;
model ClosedLoop "A day of three meals, with a sensor, a controller and a pump"
  extends Icons.Example;
  Patients.UvaPadova patient "The adult of the defaults"
    annotation (Placement(transformation(extent={{30,-20},{70,20}})));
  Devices.DailyMeals meals(weight=patient.weight) "Not announced to the controller"
    annotation (Placement(transformation(extent={{-20,-40},{0,-20}})));
  Devices.Cgm sensor "With noise"
    annotation (Placement(transformation(extent={{-90,20},{-70,40}})));
  Devices.Pid pid(basalRate=patient.basalRate) "Aims at 120 mg/dL"
    annotation (Placement(transformation(extent={{-55,20},{-35,40}})));
  Devices.Pump pump "Its bolus input is left alone"
    annotation (Placement(transformation(extent={{-20,20},{0,40}})));
  Interfaces.GlucoseOutput glucose "Glucose in plasma"
    annotation (Placement(transformation(extent={{100,-2},{120,18}})));
equation
  connect(meals.carbs, patient.carbs)
    annotation (Line(points={{1,-30},{14,-30},{14,-8},{28,-8}}, color={215,125,0}));
  connect(patient.interstitialGlucose, sensor.interstitialGlucose)
    annotation (Line(points={{72,-8},{84,-8},{84,-60},{-98,-60},{-98,30},{-91,30}},
      color={190,30,45}));
  connect(sensor.cgm, pid.cgm)
    annotation (Line(points={{-69,30},{-56,30}}, color={190,30,45}));
  connect(pid.basal, pump.basal)
    annotation (Line(points={{-34,30},{-21,30}}, color={110,60,170}));
  connect(pump.insulin, patient.insulin)
    annotation (Line(points={{1,30},{14,30},{14,8},{28,8}}, color={0,90,170}));
  connect(patient.plasmaGlucose, glucose)
    annotation (Line(points={{72,8},{110,8}}, color={190,30,45}));
  annotation (
    experiment(StopTime=86400, Interval=60, Tolerance=1e-8),
    Documentation(info="<html>
<p>The controller learns of a meal only from the sensor, so glucose peaks well above 180 mg/dL after
each. Plot <code>glucose</code>, <code>sensor.cgm</code> and <code>pump.deliveredBasal</code>. Put
your own controller in the place of <code>pid</code>.</p>
</html>"));
end ClosedLoop;
