within GlucoFMU.Parts;
block Tissue "An organ whose vessels exchange with an interstitial space, where the cells are"
  extends Organ(final inflow=perfusion*arterial - exchange);
  constant Real interstitialVolume = 1 "Volume of the interstitial space";
  constant Units.Duration tau = 1 "Time constant of the exchange";
  parameter Real interstitialStart "Interstitial concentration at the start";
  input Real arterial "Concentration in the arriving blood";
  input Real uptake "What the cells take, per minute";
  output Real interstitial(unit=cUnit, nominal=size) "Interstitial concentration";
  Real exchange = interstitialVolume/tau*(c - interstitial) "Flow out of the vessels, per minute";
initial equation
  interstitial = interstitialStart;
equation
  minute*der(interstitial) = (exchange - uptake)/interstitialVolume;
  annotation (
    Icon(graphics={
      Rectangle(extent={{-50,-70},{50,-25}}, lineColor={95,95,95},
        fillColor={255,255,255}, fillPattern=FillPattern.Solid)}),
    Documentation(info="<html>
<p>The cells take <code>uptake</code> from the interstitial space, which the vessels refill with the
time constant <code>tau</code>.</p>
</html>"));
end Tissue;
