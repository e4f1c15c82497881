within GlucoFMU.Parts;
block Pancreas "Two-phase release of insulin, in response to glucose and incretins"
  extends Icons.Block;
  parameter Units.RateConstant alpha "Onset of the potentiator";
  parameter Units.RateConstant beta "Onset of the inhibitor";
  parameter Units.RateConstant K "Refilling of the labile store";
  parameter Units.InsulinRate gamma "Provision of insulin by the potentiator";
  parameter Units.RateConstant M1 "Gain of the lasting phase";
  parameter Units.RateConstant M2 "Gain of the first phase";
  parameter Real phi1(unit="L/pmol") "Potentiation by incretins";
  parameter Real phi2(unit="L/(pmol.min)") "Direct release by incretins";
  parameter Units.Glucose fasting "Arterial glucose at fasting";
  input Units.Glucose glucose "Arterial glucose";
  input Units.GlucoseRate eaten "Glucose being eaten";
  output Units.Ratio release = perS0*S "Release, as a multiple of its fasting value";

  TwoPools incretin(poolUnit="pmol", size=200, final k1=1/25, final k2=0.14/vW, final startFlow=0,
    inflow=0.009*eaten)
    "Incretins above fasting, in the gut wall and then in plasma, in pmol";
  Real W(unit="pmol/L") = incretin.second/vW "Plasma incretins above fasting";
  Units.Ratio X = excitation(glucose) "Prompt excitation";
  Units.Ratio Y = X^potentiation + phi1*W "Lasting excitation";
  Lag P(yUnit="1", size=0.5, final k=alpha, final yStart=Y0, u=Y) "Potentiator";
  Lag R(yUnit="1", size=0.5, final k=beta, final yStart=X0, u=X) "Inhibitor";
  Units.InsulinAmount Q(nominal=10) "Labile store";
  Units.InsulinRate S "Secretion, before it is scaled to the fasting release";
protected
  function excitation "Excitation of the beta cells, from 0 to about 1"
    input Real g "Glucose, in mg/dL";
    output Real x "Excitation";
  algorithm
    x := max(g, 1e-6)^3.267/(131.87^3.267 + 5.932*max(g, 1e-6)^3.024);
    annotation (Inline=true, Documentation(info=
      "<html>Sorensen's sigmoid. Glucose is kept positive for its powers.</html>"));
  end excitation;

  constant Real vW(unit="L") = 9.93 "Volume of incretins";
  constant Real potentiation = 1.1141;
  constant Units.InsulinAmount Qref = 6.3294 "Labile store without glucose";
  final parameter Units.Ratio X0 = excitation(fasting);
  final parameter Units.Ratio Y0 = X0^potentiation;
  final parameter Units.InsulinAmount Q0 = (K*Qref + gamma*Y0)/(K + M1*Y0);
  final parameter Real perS0 = 1/(M1*Y0*Q0);
initial equation
  Q = Q0;
equation
  S = Q*(M1*Y + M2*max(X - R.y, 0) + phi2*W);
  minute*der(Q) = K*(Qref - Q) + gamma*P.y - S;
  annotation (
    Icon(graphics={
      Text(extent={{-90,-20},{90,20}}, textString="Pancreas", textColor={0,90,170})}),
    Documentation(info="<html>
<p>Sorensen (1985), with the incretins of Alvehag and Martin (2006).</p>
<p>A potentiator fills the labile store slowly. The first phase is the excitation that an inhibitor
has not yet caught up with.</p>
</html>"));
end Pancreas;
