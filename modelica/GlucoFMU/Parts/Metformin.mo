within GlucoFMU.Parts;
block Metformin "How far a daily dose of metformin lowers the glucose that the liver keeps up"
  extends Icons.Block;
  constant Real fullDose(unit="mg/d") = 2000 "Dose above which the effect grows no more";
  constant Units.Ratio greatest = 0.45 "Share that the full dose takes away";
  constant Units.Duration onset = 4*Units.day "Time constant with which the effect builds up";
  parameter Real dose(unit="mg/d") "Daily dose, first taken at the start";
  output Units.Ratio setPoint = 1 - effect.y "Factor on that glucose, and on the production at it";
  Lag effect(yUnit="1", size=0.1, final k=1/onset, final yStart=0,
    u=greatest/fullDose*min(dose, fullDose)) "Share that has been taken away so far";
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Metformin", textColor={95,95,95})}),
    Documentation(info="<html>
<p>The form is our own, with no single tablets and no effect on gut or muscle. <code>greatest</code>
was fitted to Garber et al. (1997); <code>onset</code> was chosen.</p>
</html>"));
end Metformin;
