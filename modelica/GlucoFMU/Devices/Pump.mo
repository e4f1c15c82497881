within GlucoFMU.Devices;
model Pump "An insulin pump that rounds and limits what it is asked for"
  input Units.BasalRate basal(start=0) "Basal rate that is asked for";
  input Units.InsulinRate bolusRate(start=0) "A bolus, as a rate that lasts one minute";
  output Units.InsulinRate insulin "All that is delivered";
  output Units.BasalRate deliveredBasal "The basal part of it";

  parameter Units.BasalRate basalStep(min=0) = 0.05 "0 for no rounding";
  parameter Units.BasalRate basalLimit(min=0) = 30 "Highest basal rate";
  parameter Units.InsulinRate bolusStep(min=0) = 0.05 "0 for no rounding";
  parameter Units.InsulinRate bolusLimit(min=0) = 30 "Largest bolus";
equation
  deliveredBasal = rounded(max(basal, 0), basalStep, basalLimit);
  insulin = deliveredBasal/Units.hour + rounded(max(bolusRate, 0), bolusStep, bolusLimit);
end Pump;
