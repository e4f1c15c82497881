within GlucoFMU.Parts;
block InsulinCirculation "Insulin in the organs of a 70 kg adult, in mU/L and mU/min"
  extends Icons.Block;
  parameter Real infused0(unit="mU/min") "Insulin from outside at fasting";
  parameter Real secreted0(unit="mU/min") "Insulin from the pancreas at fasting";
  parameter Units.Ratio startShare "Share of the fasting insulin that is there at the start";
  input Real infused(unit="mU/min") "Insulin that enters the veins";
  input Real secreted(unit="mU/min") "Insulin from the pancreas";

  constant Units.Ratio FL = 0.40 "Share of the arriving insulin that the liver removes";
  constant Units.Ratio FK = 0.30 "The same for the kidneys";
  constant Units.Ratio FP = 0.15 "The same for muscle and fat";
  constant Real clearance(unit="L/min") = FK*qK + FP*qP + FL*qL "Of arterial insulin, in all";
  final parameter Units.Insulin IH0 = (infused0 + (1 - FL)*secreted0)/clearance
    "Arterial insulin at fasting";
  final parameter Units.Insulin IL0 = (1 - FL)*(IH0 + secreted0/qL) "Liver insulin at fasting";
  final parameter Units.Insulin IPI0 = IH0*FP*qP/kP "Interstitial insulin at fasting";

  Organ heart(cUnit="mU/L", size=20, volume=0.985, perfusion=qB + qL + qK + qP, final cStart=IH,
    inflow=brain.outflow + liver.outflow + kidney.outflow + periphery.outflow + infused)
    "Heart and lungs";
  Organ brain(cUnit="mU/L", size=20, volume=0.265, perfusion=qB, final cStart=IH,
    inflow=qB*heart.c) "Brain";
  Organ gut(cUnit="mU/L", size=20, volume=0.945, perfusion=qG, final cStart=IH, inflow=qG*heart.c)
    "Stomach and intestine";
  Organ pancreas(cUnit="mU/L", size=100, volume=0.07, perfusion=qPN,
    final cStart=IH + startShare*secreted0/qPN, inflow=qPN*heart.c + secreted) "Pancreas";
  Organ liver(cUnit="mU/L", size=20, volume=1.07, perfusion=qL, final cStart=startShare*IL0,
    inflow=(1 - FL)*(qA*heart.c + gut.outflow + pancreas.outflow)) "Liver";
  Organ kidney(cUnit="mU/L", size=20, volume=0.505, perfusion=qK, final cStart=(1 - FK)*IH,
    inflow=(1 - FK)*qK*heart.c) "Kidneys";
  Tissue periphery(cUnit="mU/L", size=20, volume=0.735, perfusion=qP, interstitialVolume=vPI,
    tau=TI, final cStart=(1 - FP)*IH, final interstitialStart=startShare*IPI0,
    arterial=heart.c, uptake=kP*periphery.interstitial) "Muscle and fat";
protected
  constant Real qB = 0.45 "Plasma flow of the brain, in L/min";
  constant Real qA = 0.18 "Of the hepatic artery";
  constant Real qG = 0.684 "Of the gut; the published 0.696 leaves the liver's flows unbalanced";
  constant Real qPN = 0.036 "Of the pancreas";
  constant Real qL = qA + qG + qPN "Of the liver";
  constant Real qK = 0.72 "Of the kidneys";
  constant Real qP = 1.05 "Of muscle and fat";
  constant Real vPI(unit="L") = 6.3 "Interstitial volume of muscle and fat";
  constant Units.Duration TI = 20 "Time constant of exchange with it";
  constant Real kP(unit="L/min") = 1/((1 - FP)/(FP*qP) - TI/vPI) "Clearance from it";
  final parameter Units.Insulin IH = startShare*IH0 "Arterial insulin at the start";
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Insulin", textColor={0,90,170})}),
    Documentation(info="<html>
<p>The insulin half of Sorensen (1985). The liver, the kidneys and the periphery each remove a fixed
share of what reaches them, so the block is linear.</p>
</html>"));
end InsulinCirculation;
