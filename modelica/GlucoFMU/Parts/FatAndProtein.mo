within GlucoFMU.Parts;
block FatAndProtein "Glucose that the liver makes in the hours after fat and protein are eaten"
  constant Units.Ratio proteinYield = 0.35 "Glucose from a gram of protein";
  constant Units.Ratio fatYield = 0.3 "Glucose that a gram of fat has the effect of";
  constant Units.Duration tPeak = 150 "Time from the meal to the greatest production";
  input Units.FoodRate fat "Fat being eaten";
  input Units.FoodRate protein "Protein being eaten";
  extends TwoPools(poolUnit="g", size=10, final k1=1/tPeak, final startFlow=0,
    final inflow=proteinYield*protein + fatYield*fat);
  annotation (
    Icon(graphics={
      Text(extent={{-90,40},{90,75}}, textString="Fat, protein", textColor={215,125,0})}),
    Documentation(info="<html>
<p>Protein is turned into glucose, and fat makes the liver resist insulin. Both are counted as grams
of glucose, and they add, as Smart et al. (2013) found.</p>
</html>"));
end FatAndProtein;
