within GlucoFMU.Parts;
block GlucagonDose "Glucose that the liver releases after glucagon is given under the skin"
  extends Icons.Block;
  constant Units.Duration tH = 19 "Time to peak absorption";
  constant Real MCR(unit="L/(kg.min)") = 0.012 "Clearance of glucagon";
  parameter Real TG(unit="mL/pg") = 0.0012 "Sensitivity of the liver";
  parameter Units.BodyMass weight "Body weight";
  parameter Units.GlucoseRatePerKg Emax "Release at saturation";
  input Units.GlucagonRate delivery "Glucagon being given";
  output Units.GlucoseRatePerKg release "Extra glucose production";
  TwoPools depot(poolUnit="ug", size=100, final k1=1/tH, final startFlow=0, inflow=delivery)
    "Glucagon under the skin, in ug";
  Real C(unit="pg/mL") "Glucagon above basal; drives the effect, but is no assay value";
protected
  final parameter Real perFlow = 1000/(MCR*weight);
equation
  C = perFlow*depot.outflow;
  release = if noEvent(C > 1) then Emax*exp(-1/(TG*max(C, 1))) else 0;
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Glucagon", textColor={0,135,90})}),
    Documentation(info="<html>
<p>Form and values of the McGill artificial pancreas simulator. Insulin does not blunt the response,
and glycogen never runs out.</p>
</html>"));
end GlucagonDose;
