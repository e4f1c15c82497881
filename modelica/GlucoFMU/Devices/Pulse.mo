within GlucoFMU.Devices;
model Pulse "One rectangular pulse on a steady level: a meal, a bolus or a bout of exercise"
  extends Icons.Block;
  Interfaces.RealOutput y "The signal"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));

  parameter Real height = 1 "What the pulse adds to the level";
  parameter Real level = 0 "The signal before and after the pulse";
  parameter Units.Duration start = 60 "Beginning of the pulse";
  parameter Units.Duration duration(min=0) = 1 "Length of the pulse";
equation
  y = level + (if time >= start*minute and time < (start + duration)*minute then height else 0);
  annotation (
    Icon(graphics={
      Line(points={{-75,-45},{-25,-45},{-25,50},{20,50},{20,-45},{75,-45}},
        color={95,95,95}, thickness=0.5)}),
    Documentation(info="<html>
<p>The signal has the unit of the input that it feeds. A bolus of 4 U is a height of 4 for one
minute, and a meal of 50 g is a height of 5 for ten.</p>
</html>"));
end Pulse;
