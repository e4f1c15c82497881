within GlucoFMU.Parts;
block LongActingDepot "Long-acting insulin: a precipitate that dissolves and is then absorbed"
  parameter Units.Ratio precipitating "Share of a dose that precipitates";
  parameter Units.InsulinAmount dailyDose = 0
    "The depot starts as it stands just before the next of many doses of this much a day";
  parameter Units.Duration interval = Units.day "Time between those doses";
  input Units.InsulinRate injection "Rate of injection";
  extends TwoPools(
    poolUnit="U",
    size=10,
    final startFlow=0,
    final inflow=precipitating*injection,
    final bypass=(1 - precipitating)*injection,
    final firstStart=dose*precipitating*left1,
    final secondStart=dose*(precipitating*k1*(left1 - left2)/(k2Apart - k1)
      + (1 - precipitating)*left2));
protected
  final parameter Units.InsulinAmount dose = dailyDose*(interval/Units.day);
  final parameter Units.RateConstant k2Apart = if abs(k2 - k1) > 1e-9 then k2 else k1 + 1e-9
    "k2, kept off the removable pole at k1";
  final parameter Units.Ratio left1 = 1/(exp(k1*interval) - 1)
    "What all earlier doses of 1 leave in a pool that empties at k1";
  final parameter Units.Ratio left2 = 1/(exp(k2Apart*interval) - 1) "The same at k2";
  annotation (
    Icon(graphics={
      Text(extent={{-90,40},{90,75}}, textString="Long-acting", textColor={0,90,170})}),
    Documentation(info="<html>
<p>After Schiavon et al. (2020), with all of a dose reaching plasma.</p>
<p>With <code>dailyDose</code>, the depot starts in the periodic state of earlier doses.</p>
</html>"));
end LongActingDepot;
