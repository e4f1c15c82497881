within GlucoFMU.Parts;
block GlucoseCirculation "Glucose in the organs of a 70 kg adult, in mg/dL and mg/min"
  extends Icons.Block;
  parameter Units.Glucose fasting "Glucose in peripheral vessels at fasting";
  input Units.GlucoseRate absorbed "Glucose from the intestine";
  input Units.GlucoseRate infused "Glucose into a vein";
  input Units.GlucoseRate released "Glucose from the liver, on top of its regulated production";
  input Units.GlucoseRate working = 0 "Glucose that working muscle takes from the blood";
  input Units.Ratio production "Hepatic production, as a multiple of its fasting value";
  input Units.Ratio hepaticUptake "Hepatic uptake, as such a multiple";
  input Units.Ratio peripheralClearance "Clearance by muscle and fat, as such a multiple";

  final parameter Units.Glucose GH0 = fasting + rPGU0/QP "Arterial glucose at fasting";
  final parameter Units.Glucose GL0 = ((QA + QPN)*GH0 + QG*GG0 + rHGP0 - rHGU0)/QL
    "Liver glucose at fasting";
  final parameter Units.GlucoseRate rHGP0 = rBGU + rRBC + rGGU + rPGU0 + rHGU0 + QK*(GH0 - GK0)
    "Hepatic production at fasting";

  Organ heart(cUnit="mg/dL", size=100, volume=13.8, perfusion=QB + QL + QK + QP, final cStart=GH0,
    inflow=brain.outflow + liver.outflow + kidney.outflow + periphery.outflow + infused
      - working - rRBC*min(heart.c/starving, 1)) "Heart and lungs";
  Tissue brain(cUnit="mg/dL", size=100, volume=3.5, perfusion=QB, interstitialVolume=4.5, tau=2.1,
    final cStart=GBV0, final interstitialStart=GBV0 - rBGU*brain.tau/brain.interstitialVolume,
    arterial=heart.c, uptake=rBGU*min(brain.interstitial/starving, 1)) "Brain";
  Organ gut(cUnit="mg/dL", size=100, volume=11.2, perfusion=QG, final cStart=GG0,
    inflow=QG*heart.c + absorbed - rGGU*min(gut.c/starving, 1)) "Stomach and intestine";
  Organ pancreas(cUnit="mg/dL", size=100, volume=1.6, perfusion=QPN, final cStart=GH0,
    inflow=QPN*heart.c) "Pancreas";
  Organ liver(cUnit="mg/dL", size=100, volume=23.5, perfusion=QL, final cStart=GL0,
    inflow=QA*heart.c + gut.outflow + pancreas.outflow + rHGP0*production + released
      - rHGU0*hepaticUptake*min(liver.c/starving, 1)) "Liver";
  Organ kidney(cUnit="mg/dL", size=100, volume=6.6, perfusion=QK, final cStart=GK0,
    inflow=QK*heart.c - renalExcretion(kidney.c)) "Kidneys";
  Tissue periphery(cUnit="mg/dL", size=100, volume=10.4, perfusion=QP, interstitialVolume=63, tau=5,
    final cStart=fasting, final interstitialStart=GPI0,
    arterial=heart.c, uptake=clearance0*peripheralClearance*periphery.interstitial)
      "Muscle and fat";
protected
  constant Real QB = 5.9 "Blood flow of the brain, in dL/min";
  constant Real QA = 2.5 "Of the hepatic artery";
  constant Real QG = 9.6 "Of the gut";
  constant Real QPN = 0.5 "Of the pancreas";
  constant Real QL = QA + QG + QPN "Of the liver";
  constant Real QK = 10.1 "Of the kidneys";
  constant Real QP = 15.1 "Of muscle and fat";
  constant Units.GlucoseRate rBGU = 70 "Uptake by the brain";
  constant Units.GlucoseRate rRBC = 10 "By red cells";
  constant Units.GlucoseRate rGGU = 20 "By the gut";
  constant Units.GlucoseRate rPGU0 = 35 "By muscle and fat, at fasting";
  constant Units.GlucoseRate rHGU0 = 20 "By the liver, at fasting";
  constant Units.Glucose starving = 10 "Uptake fades below this, or glucose would turn negative";

  final parameter Units.Glucose GBV0 = GH0 - rBGU/QB;
  final parameter Units.Glucose GG0 = GH0 - rGGU/QG;
  final parameter Units.Glucose GPI0 = fasting - rPGU0*periphery.tau/periphery.interstitialVolume;
  final parameter Real clearance0(unit="dL/min") = rPGU0/GPI0;
  // Each substitution cuts the error at least tenfold, and a thousandfold near normal glucose.
  final parameter Units.Glucose GK1 = GH0 - renalExcretion(GH0)/QK;
  final parameter Units.Glucose GK2 = GH0 - renalExcretion(GK1)/QK;
  final parameter Units.Glucose GK3 = GH0 - renalExcretion(GK2)/QK;
  final parameter Units.Glucose GK4 = GH0 - renalExcretion(GK3)/QK;
  final parameter Units.Glucose GK0 = GH0 - renalExcretion(GK4)/QK;
initial equation
  assert(fasting > 53,
    "No steady state: the brain runs short of glucose at 53 mg/dL. Set fastingGlucose above that.");
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Glucose", textColor={190,30,45})}),
    Documentation(info="<html>
<p>The glucose half of Sorensen (1985): heart and lungs, brain, gut, pancreas, liver, kidneys and
periphery. Every concentration starts in the steady state for <code>fasting</code>, and the liver's
fasting production is what balances it.</p>
</html>"));
end GlucoseCirculation;
