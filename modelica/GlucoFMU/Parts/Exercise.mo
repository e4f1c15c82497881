within GlucoFMU.Parts;
block Exercise "Glucose that working muscle takes, and that the liver makes to feed it"
  extends Icons.Block;
  constant Real clearance(unit="dL/(kg.min)") = 0.064
    "Extra clearance at the reference's maximal oxygen uptake, on basal insulin";
  constant Units.Ratio insulinShare = 0.6 "Share of that clearance that follows insulin";
  constant Units.Glucose defended = 45 "Glucose at which the liver keeps up, on basal insulin";
  constant Units.GlucoseRatePerKg surge = 6 "Production that all-out anaerobic effort adds";
  constant Units.Ratio repaid = 0.15 "Share of the extra clearance that comes again after the bout";
  constant Units.Duration tauRecovery = 480 "Time over which muscle refills its glycogen";
  parameter Real age "Age in years";
  parameter Units.Ratio activeMuscle "Share of muscle that works";
  parameter Units.Insulin restingInsulin "Plasma insulin in the fasting steady state";
  input Units.Ratio intensity "Fraction of maximal oxygen uptake";
  input Units.Ratio anaerobic "The part of intensity that is spent in sprints or lifts";
  input Units.Glucose glucose "Glucose in plasma";
  input Units.Insulin insulin "Insulin in plasma";
  output Units.GlucoseRatePerKg uptake "Extra uptake by muscle";
  output Units.GlucoseRatePerKg production "Extra production by the liver";
  Lag work(yUnit="1", size=0.5, final k=1/5, final yStart=0, u=intensity)
    "Intensity, as metabolism follows it";
  Lag adrenaline(yUnit="1", size=0.5, final k=1/10, final yStart=0, u=anaerobic)
    "Anaerobic effort, as the liver follows it";
  Lag recovery(yUnit="1", size=0.05, final k=1/tauRecovery, final yStart=0, u=intensity)
    "Lasting gain in insulin's effect on muscle";
  Units.Ratio relativeInsulin = 4*insulin/(insulin + threeBasal) "1 at basal, and never above 4";
protected
  final parameter Units.Insulin threeBasal = 3*max(restingInsulin, 1e-3);
  final parameter Units.Ratio capacity = 2*activeMuscle*(52 - 0.35*age)/38
    "Maximal oxygen uptake for each kg, as a multiple of a 40-year-old's 38 mL/min";
equation
  uptake = capacity*clearance*glucose*((1 - insulinShare)*work.y
    + relativeInsulin*(insulinShare*work.y + repaid*recovery.y));
  production = capacity*(clearance*defended*work.y*(4 - relativeInsulin)/3 + surge*adrenaline.y);
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Exercise", textColor={95,95,95})}),
    Documentation(info="<html>
<p>The form is our own. Uptake grows with glucose and insulin, and production shrinks with insulin.
So glucose falls during the bout, falls further with insulin on board, and levels off in someone who
is fasting. <code>clearance</code>, <code>defended</code> and <code>surge</code> were fitted to
Riddell et al. (2023) and Riddell et al. (2019); the other constants were chosen.</p>
</html>"));
end Exercise;
