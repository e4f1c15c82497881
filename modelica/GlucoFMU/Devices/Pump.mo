within GlucoFMU.Devices;
model Pump "An insulin pump that rounds and limits what it is asked for"
  extends Icons.Block;
  Interfaces.BasalInput basal(start=0) "Basal rate that is asked for"
    annotation (Placement(transformation(extent={{-120,-10},{-100,10}})));
  input Units.InsulinRate bolusRate(start=0) = sum(bolusRateIn)
    "A bolus, as a rate that lasts one minute" annotation (Dialog(group="Optional inputs"));
  parameter Integer nBolusRateIn(min=0) = 0 "Number of wires to bolusRateIn"
    annotation (HideResult=true, Dialog(connectorSizing=true));
  Interfaces.InsulinInput bolusRateIn[nBolusRateIn] "Sources of bolusRate"
    annotation (Placement(transformation(origin={0,-110}, extent={{-10,-10},{10,10}}, rotation=90)));
  Interfaces.InsulinOutput insulin "All that is delivered"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));
  Interfaces.BasalOutput deliveredBasal "The basal part of it"
    annotation (Placement(transformation(extent={{100,-70},{120,-50}})));

  parameter Units.BasalRate basalStep(min=0) = 0.05 "0 for no rounding";
  parameter Units.BasalRate basalLimit(min=0) = 30 "Highest basal rate";
  parameter Units.InsulinRate bolusStep(min=0) = 0.05 "0 for no rounding";
  parameter Units.InsulinRate bolusLimit(min=0) = 30 "Largest bolus";
equation
  deliveredBasal = rounded(max(basal, 0), basalStep, basalLimit);
  insulin = deliveredBasal/Units.hour + rounded(max(bolusRate, 0), bolusStep, bolusLimit);
  annotation (
    Icon(graphics={
      Rectangle(extent={{-65,-40},{45,40}}, radius=10, lineColor={0,90,170},
        fillColor={0,90,170}, fillPattern=FillPattern.Solid),
      Rectangle(extent={{-50,-5},{10,25}}, lineColor={255,255,255},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid),
      Line(points={{45,0},{100,0}},
        color={0,90,170}, thickness=0.5)}),
    Documentation(info="<html>
<p>It turns a basal rate in U/h into a flow in U/min, and adds any bolus. Negative requests count as
0. <code>bolusRate</code> is an <a href=\"modelica://GlucoFMU.UsersGuide.Wiring\">optional
input</a>.</p>
</html>"));
end Pump;
