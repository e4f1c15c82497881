within GlucoFMU.Parts;
block HeartRateExercise "Prompt and lasting effects of aerobic exercise, driven by heart rate"
  constant Units.HeartRate restingRate = 80 "Heart rate at rest";
  constant Units.Duration tauY = 5 "Delay of the prompt effect";
  constant Units.Duration tauLoad = 600 "Time over which the lasting effect fades";
  parameter Real age "Age in years";
  input Units.Ratio intensity "Fraction of maximal oxygen uptake";
  output Units.HeartRate Y(nominal=50) "Delayed heart rate above rest: the prompt effect";
  output Real load(unit="1", nominal=1000) "Extra heartbeats not yet faded: the lasting effect";
  Units.HeartRate excess = reserve*intensity "Heart rate above rest";
protected
  final parameter Units.HeartRate reserve = 220 - age - restingRate;
initial equation
  Y = 0;
  load = 0;
equation
  minute*der(Y) = (excess - Y)/tauY;
  // The load begins to fade once heart rate is back within a tenth of rest.
  minute*der(load) = excess - load/(tauLoad*(1 + (Y/(0.1*restingRate))^4));
  annotation (Documentation(info="<html>
<p>Breton (2008) and Dalla Man, Breton and Cobelli (2009), with the values in LoopInsighT1.
They multiply the extra heartbeats W, which never decay, by a switch Z that fades after the bout.
<code>load</code> is that product as one state: the same for one bout, while later bouts add to
what is left and need no reset.</p></html>"));
end HeartRateExercise;
