within GlucoFMU.Devices;
model DailyMeals "Breakfast, lunch and dinner, the same each day, sized by body weight"
  output Units.CarbRate carbs "Carbohydrate being eaten";

  parameter Units.BodyMass weight(min=1) = 70 "Body weight";
  parameter Units.Duration startTimeOfDay = 0 "The clock at time 0, after midnight";
  parameter Units.Duration duration(min=1) = 10 "Length of a meal";
  parameter Real breakfast(unit="g/kg", min=0) = 0.6 "At 07:00";
  parameter Real lunch(unit="g/kg", min=0) = 0.9 "At 12:30";
  parameter Real dinner(unit="g/kg", min=0) = 1.0 "At 19:00";
protected
  Units.Duration clock "Slightly ahead, so that rounding cannot move a meal by a step";
equation
  clock = noEvent(mod(time/minute + startTimeOfDay + 1e-6, Units.day));
  carbs = weight/duration*noEvent(
    if clock >= 420 and clock < 420 + duration then breakfast
    elseif clock >= 750 and clock < 750 + duration then lunch
    elseif clock >= 1140 and clock < 1140 + duration then dinner
    else 0);
end DailyMeals;
