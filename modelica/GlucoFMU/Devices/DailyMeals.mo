within GlucoFMU.Devices;
model DailyMeals "Breakfast, lunch and dinner, the same each day, sized by body weight"
  extends Icons.Block;
  Interfaces.CarbOutput carbs "Carbohydrate being eaten"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));

  parameter Units.BodyMass weight(min=1) = 70 "Body weight";
  parameter Units.Duration startTimeOfDay = 0 "The clock at time 0, after midnight";
  parameter Units.Duration duration(min=1) = 10 "Length of a meal";
  parameter Real breakfast(unit="g/kg", min=0) = 0.6 "At 07:00";
  parameter Real lunch(unit="g/kg", min=0) = 0.9 "At 12:30";
  parameter Real dinner(unit="g/kg", min=0) = 1.0 "At 19:00";
protected
  Units.Duration clock "Slightly ahead, so that rounding cannot move a meal by a step";
  discrete Real stops(start=0, fixed=true) "How often the solver has been stopped";
equation
  // OpenModelica's FMU of a model without states misses the events of a comparison. These time
  // events stand in for them, so that a solver at rest cannot stride over a meal.
  when sample(0, duration*minute/2) then
    stops = pre(stops) + 1;
  end when;
  clock = noEvent(mod(time/minute + startTimeOfDay + 1e-6, Units.day));
  carbs = weight/duration*noEvent(
    if clock >= 420 and clock < 420 + duration then breakfast
    elseif clock >= 750 and clock < 750 + duration then lunch
    elseif clock >= 1140 and clock < 1140 + duration then dinner
    else 0);
  annotation (
    Icon(graphics={
      Ellipse(extent={{-62,-62},{62,62}}, lineColor={215,125,0},
        fillColor={215,125,0}, fillPattern=FillPattern.Solid),
      Ellipse(extent={{-42,-42},{42,42}}, lineColor={255,255,255},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>Each meal is eaten at a steady rate for <code>duration</code>. With the defaults, a day holds 175
g.</p>
</html>"));
end DailyMeals;
