within GlucoFMU.Parts;
block Tissue "An organ whose vessels exchange with an interstitial space, where the cells are"
  extends Organ(final inflow=perfusion*arterial - exchange);
  constant Real interstitialVolume "Volume of the interstitial space";
  constant Units.Duration tau "Time constant of the exchange";
  parameter Real interstitialStart "Interstitial concentration at the start";
  input Real arterial "Concentration in the arriving blood";
  input Real uptake "What the cells take, per minute";
  output Real interstitial(nominal=size) "Interstitial concentration";
  Real exchange = interstitialVolume/tau*(c - interstitial) "Flow out of the vessels, per minute";
initial equation
  interstitial = interstitialStart;
equation
  minute*der(interstitial) = (exchange - uptake)/interstitialVolume;
end Tissue;
