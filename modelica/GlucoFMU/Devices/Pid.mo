within GlucoFMU.Devices;
model Pid "A continuous PID around the basal rate, which stops insulin ahead of a low"
  extends Icons.Block;
  Interfaces.GlucoseInput cgm(start=120) "The sensor's reading"
    annotation (Placement(transformation(extent={{-120,-10},{-100,10}})));
  Interfaces.BasalOutput basal "Rate for the pump"
    annotation (Placement(transformation(extent={{100,-10},{120,10}})));

  parameter Units.BasalRate basalRate(min=0) = 1 "The patient's usual rate";
  parameter Real correctionFactor(unit="mg/(dL.U)", min=0.1) = 40 "Fall in glucose for one unit";
  parameter Units.Glucose target = 120 "Glucose to aim for";
  parameter Real gain(unit="1/h", min=0) = 0.15 "Share of a correction dose given in an hour";
  parameter Units.Duration derivativeTime(min=0) = 90 "How far ahead the slope is projected";
  parameter Units.Duration integralTime(min=1) = 900 "Time for the integral to match an error";
  parameter Units.Duration smoothing(min=1) = 15 "Time constant of the filter on the slope";
  parameter Units.Glucose suspendBelow = 80 "Insulin fades out over the 10 mg/dL above this";
  parameter Units.Ratio mostBasal(min=1) = 3 "Highest rate, as a multiple of basalRate";
protected
  Units.Glucose smoothed(nominal=100) "The reading, filtered";
  Units.BasalRate integral(start=0, fixed=true) "The integral term";
  Real slope(unit="mg/(dL.min)") "Trend of the reading";
  Units.BasalRate wanted "Before any limit";
initial equation
  smoothed = cgm;
equation
  slope = (cgm - smoothed)/smoothing;
  minute*der(smoothed) = slope;
  wanted = basalRate + integral + gain/correctionFactor*(cgm - target + derivativeTime*slope);
  basal = min(max(wanted, 0), mostBasal*basalRate)
    *min(max((min(cgm, cgm + 30*slope) - suspendBelow)/10, 0), 1);
  // The second term winds the integral back while the upper limit holds the rate.
  minute*der(integral) =
    (gain/correctionFactor*(cgm - target) - max(wanted - mostBasal*basalRate, 0))/integralTime;
  annotation (
    experiment(Tolerance=1e-8),
    Icon(graphics={
      Text(extent={{-80,-35},{80,35}}, textString="PID", textColor={110,60,170})}),
    Documentation(info="<html>
<p>An example of a controller that is written in Modelica. It is not the built-in <code>pid</code>,
which also feeds back insulin on board.</p>
<p>Give it the patient's <code>basalRate</code>. It sees no meals, and gives no boluses.</p>
</html>"));
end Pid;
