within GlucoFMU.Parts;
block OxygenUptakeExercise "Gain in insulin action during and after aerobic exercise"
  parameter Units.Ratio activeMuscle "Share of muscle that works";
  input Units.Ratio intensity "Fraction of maximal oxygen uptake";
  output Units.Ratio peripheralGain "Factor on insulin's effect on transport and disposal";
  output Units.Ratio hepaticGain "Factor on insulin's effect on production";
  Units.GlucoseRate demand "Uptake that working muscle tends to; none below 8 % intensity";
  Lag uptake(size=50, final k=1/30, final yStart=0, u=demand) "Uptake by working muscle, in mg/min";
equation
  demand = max(60*intensity^2 + 122.64*intensity - 10.1958, 0);
  peripheralGain = (1 + activeMuscle*uptake.y/35)
    *(if noEvent(demand > 0) then 1 + 2.4*activeMuscle else 1);
  hepaticGain = 1 + activeMuscle*uptake.y/155;
  annotation (Documentation(info="<html>
<p>Hernandez-Ordonez and Campos-Delgado (2008), as Jacobs et al. (2015) and Resalat et al. (2019)
attach it to Hovorka's model. Their 0.6 min lag on intensity is left out.</p></html>"));
end OxygenUptakeExercise;
