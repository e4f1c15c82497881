within GlucoFMU.Patients.BaseClasses;
partial model G2p2cOptions "Settings that only a reproduction of the G2P2C benchmark needs"
  parameter Units.Ratio mealMemoryScale(min=0.001, max=1) = 1
    "To reproduce G2P2C only: 0.001 empties the stomach as simglucose did before May 2022"
    annotation (Dialog(tab="G2P2C benchmark"));
  parameter Units.GlucosePerKg startOffsetGp(min=-100, max=500) = 0
    "To reproduce G2P2C only: added to Gp at the start"
    annotation (Dialog(tab="G2P2C benchmark"));
  parameter Units.GlucosePerKg startOffsetGt(min=-100, max=500) = 0
    "To reproduce G2P2C only: added to Gt at the start"
    annotation (Dialog(tab="G2P2C benchmark"));
  parameter Units.GlucosePerKg startOffsetGs(min=-100, max=500) = 0
    "To reproduce G2P2C only: added to Gs at the start"
    annotation (Dialog(tab="G2P2C benchmark"));
  annotation (Documentation(info="<html>
<p>These are no physiology. At their defaults they have no effect on
<a href=\"modelica://GlucoFMU.Patients.UvaPadova\">UvaPadova</a>.</p>
<p>The benchmark ran on an early simglucose, whose remembered meal counted what was eaten a thousand
times too small. <code>mealMemoryScale</code> is that weight. The benchmark also starts each day
with noise on the three glucose states, which the offsets carry. A patient with an offset does not
start in a steady state.</p>
</html>"));
end G2p2cOptions;
