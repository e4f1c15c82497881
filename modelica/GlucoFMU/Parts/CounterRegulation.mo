within GlucoFMU.Parts;
block CounterRegulation "Glucose that the liver releases when hormones answer a low"
  extends Icons.Block;
  constant Units.Glucose onset = 70 "Glucose below which the response begins";
  constant Units.Glucose deep = 50 "Glucose at which it has the stated strength";
  constant Units.Ratio most = 2 "The greatest response, as a multiple of that strength";
  parameter Units.GlucoseRatePerKg strength "Release that a lasting stay at 50 mg/dL brings";
  input Units.Glucose glucose "Glucose in plasma";
  output Units.GlucoseRatePerKg release = hormones.y "Extra glucose production";
  Lag hormones(yUnit="mg/(kg.min)", final k=1/20, final yStart=0,
    u=strength*min(max(onset - glucose, 0)/(onset - deep), most))
    "The response, which takes time to build up";
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Counter", textColor={0,135,90})}),
    Documentation(info="<html>
<p>One response stands for adrenaline and what glucagon is left. Glycogen never runs out, and one
low does not blunt the answer to the next.</p>
</html>"));
end CounterRegulation;
